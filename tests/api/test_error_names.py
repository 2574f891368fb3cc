"""A summary names what the caller typed, and `errors` keeps the schema's names."""

import json

import anyio
import pytest

from agent_mail_adapter import AsyncClient, Client, OutcomeError
from agent_mail_adapter.admin import Admin
from agent_mail_adapter.cli.main import dispatch
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.table import OPERATIONS
from tests.api.support import printed

TERMS = {"exclusive": True, "reason": "bd-1"}
SEND = "ama send --thread t --subject s"


@pytest.fixture(autouse=True)
def identity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AMA_PROJECT", str(tmp_path))
    monkeypatch.setenv("AGENT_NAME", "BlueLake")


@pytest.fixture
def mail(tmp_path):
    return Client(project=tmp_path, agent="BlueLake")


def named(receipt):
    return receipt.summary.partition(":")[0], receipt.errors[0].field


@pytest.mark.parametrize(
    ("line", "start", "field"),
    [
        ("ama reserve a --ttl soon --shared --reason r", "--ttl: must be a dur", "ttl_seconds"),
        ("ama reserve a --ttl 1h --reason r", "--exclusive or --shared: is req", "exclusive"),
        ("ama reserve --ttl 1h --shared --reason r", "PATH: is required", "paths"),
        ("ama release --id 1 x", "--id (value 2): ", "ids.1"),
        ("ama wait mail --for=x", "--for: ", "for_seconds"),
        (f"{SEND} --to A --body-file absent", "--body-file: cannot read", "body"),
        (f"{SEND} --to A --cc A --body b", "request: a name may be in --to or in --cc", "request"),
        ("ama run --path a --ttl 1 --shared --reason r -- git", "--ttl: ", "ttl_seconds"),
        ("ama audit export --timeout x", "--timeout: ", "timeout_seconds"),
        (
            "ama audit list --path a --all-projects",
            "request: --path belongs to one project, so it cannot go with --all-projects",
            "request",
        ),
        ("ama hook settings --client vi --require held", "--client: ", "client"),
        ("ama audit export --limit 1 --after 1", "request: --limit would skip", "request"),
        ("ama abandon", "request: give either --write or --key", "request"),
        ("ama sandbox --keep=", "--keep: must name a folder", "keep"),
        ("ama serve --timeout x", "--timeout: ", "timeout_seconds"),
        ("ama-admin restore --destroy /absent", "--from: is required", "backup"),
    ],
)
def test_the_command_line_names_the_option(line, start, field, capfd):
    receipt = json.loads(printed(line, capfd))
    assert receipt["summary"].startswith(start)
    assert receipt["errors"][0]["field"] == field


def test_a_value_from_a_variable_is_named_by_it(monkeypatch, capfd):
    monkeypatch.setenv("AMA_PROJECT", "shop")
    assert json.loads(printed("ama status", capfd))["summary"].startswith("$AMA_PROJECT: must be")


def test_a_request_file_keeps_the_schemas_names(tmp_path, capfd):
    (tmp_path / "request.json").write_text('{"timeout_seconds": "x"}')
    line = "ama coordinate --file request.json"
    assert json.loads(printed(line, capfd))["summary"].startswith("timeout_seconds: ")
    assert json.loads(printed(f"{line} --timeout y", capfd))["summary"].startswith("--timeout: ")


def test_a_commands_options_do_not_name_the_fields_of_what_it_runs():
    dispatch(["serve", "--timeout", "x"])
    receipt = execute(OPERATIONS["status"], {"project": "shop"})
    assert named(receipt) == ("project", "project")


def test_a_method_names_its_argument(mail, tmp_path):
    assert named(mail.reserve(["a"], ttl="soon", **TERMS)) == ("ttl", "ttl_seconds")
    assert named(mail.renew([1], extend=1)) == ("extend", "extend_seconds")
    assert named(mail.wait_mail(for_="x")) == ("for_", "for_seconds")
    assert named(mail.audit_list(by="a b")) == ("by", "agent")
    bound = mail.bind(storage_root=tmp_path, am=tmp_path, idle_limit="x")
    assert named(bound) == ("idle_limit", "idle_seconds")
    awaited = AsyncClient(project=tmp_path, agent="BlueLake")
    assert named(anyio.run(lambda: awaited.renew([1], extend=1))) == ("extend", "extend_seconds")


def test_advice_names_what_the_caller_would_type(mail, capfd):
    mail.status(), mail.status()
    assert "; raise limit for older" in mail.audit_list(limit=1).summary
    assert "; raise --limit for older" in printed("ama audit list --limit 1", capfd)


def test_holding_names_its_arguments(mail):
    with pytest.raises(OutcomeError, match=r"renew_up_to must be longer than ttl$"):
        mail.holding(["a"], ttl="1h", renew_up_to="1m", **TERMS).__enter__()


def test_call_names_the_schemas_field(mail):
    receipt = mail.call("reserve", paths=["a"], ttl_seconds="soon", **TERMS)
    assert named(receipt) == ("ttl_seconds", "ttl_seconds")
    assert named(mail.call("status", timeout_seconds="x")) == ("timeout_seconds",) * 2


def test_a_clients_timeout_is_named_as_its_argument(tmp_path):
    for receipt in (
        Client(project=tmp_path, timeout="x").call("status"),
        Admin(project=tmp_path, timeout="x").preview("unbind"),
    ):
        assert named(receipt) == ("timeout", "timeout_seconds")
