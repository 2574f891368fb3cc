"""A secret given where the name of its variable belongs."""

import os
import subprocess

import pytest

from agent_mail_adapter.admin.command import COMMANDS as ADMIN_COMMANDS
from agent_mail_adapter.admin.table import OPERATIONS as ADMIN_OPERATIONS
from agent_mail_adapter.cli.main import dispatch
from agent_mail_adapter.conformance.command import ConformanceRequest
from agent_mail_adapter.table import OPERATIONS
from tests.admin.support import files
from tests.support.team import AMA, ends, parsed_receipt

MARK = "fa3b9c0d1e2f"


@pytest.mark.parametrize("token", [MARK, f"9{MARK}", f"sk-{MARK}=", f"--{MARK}", f"{MARK} x"])
def test_it_lands_nowhere(keyed, token, monkeypatch, capfd, tmp_path):
    for name, value in (keyed.environment() | {"MAIL_TOKEN": token}).items():
        monkeypatch.setenv(name, value)
    server = ["--url", keyed.server.url, "--storage-root", str(keyed.server.storage_root)]
    grant, printed = keyed.admin.token("rebind", token_env="MAIL_TOKEN"), ""
    for commands, words in (
        (None, ["bind", *server, "--token-env"]),
        (None, ["agent-token", "--agent", keyed.blue.agent, "--token-env"]),
        (None, ["conformance", *server, "--report", str(tmp_path / "report"), "--token-env"]),
        (ADMIN_COMMANDS, ["set-key", "--key-env"]),
        (ADMIN_COMMANDS, ["rebind", "--preview", "--token-env"]),
        (ADMIN_COMMANDS, ["rebind", "--grant", grant, "--token-env"]),
        (ADMIN_COMMANDS, ["grant", "rebind", "--by", "me", "--token-env"]),
    ):
        dispatch([*words, token], commands=commands)
        out, err = capfd.readouterr()
        receipt = parsed_receipt(out)
        assert receipt.code in ("no_token", "bad_request"), out
        assert "variable" in receipt.summary
        printed += out + err
    assert MARK not in printed
    assert not [path for path, data in files(tmp_path).items() if MARK.encode() in (data or b"")]


def test_the_report_of_the_journal_lacks_it_and_a_real_name_is_shown(keyed, monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", MARK)
    ends(keyed.admin.preview("rebind", token_env=MARK), "refused", "no_token")
    receipt = ends(keyed.admin.preview("rebind", token_env=" MAIL_TOKEN\r\n"))
    assert "It would change token_env from none to MAIL_TOKEN." in receipt.observed
    page = keyed.folder / "page.html"
    command = [*AMA, "audit", "report", "--output", str(page)]
    subprocess.run(command, env=os.environ | keyed.environment(), check=True, capture_output=True)
    assert "rebind" in page.read_text()
    assert MARK not in page.read_text()


def test_every_option_that_names_a_variable_is_one_that_the_engine_checks():
    rows = dict(OPERATIONS) | ADMIN_OPERATIONS
    models = [row.request for row in rows.values()] + [ConformanceRequest]
    naming = {
        name
        for model in models
        for name, field in model.model_fields.items()
        if "variable" in (field.description or "") or "'VAR'" in repr(field.metadata)
    }
    assert naming == {"token_env", "key_env"}
