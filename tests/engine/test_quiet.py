"""The check before an edit: one request, and a journaled receipt without the receipt's models."""

import json
import subprocess
import sys
from contextlib import closing

from agent_mail_adapter.state import database, journal
from tests.engine import quiet_check
from tests.engine.quiet_check import check
from tests.support.team import ends, hold, receipt_validator, say


def test_a_free_file_takes_one_request_until_the_server_changes(proxied, proxy):
    def requests(agent="BlueLake"):
        proxy.calls.clear()
        assert check(proxied.home, proxied.key, agent, "a.py") is None
        return [name.partition("/")[0] for name in proxy.calls]

    assert proxied.blue
    ends(hold(proxied.green, "b.py"))
    assert (requests(), requests()) == (["tooling", "project"], ["tooling"])
    ends(say(proxied.green, "BlueLake"))
    assert (requests(), requests()) == (["tooling", "project"], ["tooling"])
    ends(check(proxied.home, proxied.key, "PurpleBear", "a.py"), "refused", "not_registered")
    proxied.plain("register_agent", name="PurpleBear", program="p", model="m")
    assert requests("PurpleBear") == ["tooling", "project"]
    proxied.plain_reserve(proxied.green, "a.py")
    ends(check(proxied.home, proxied.key, "BlueLake", "a.py"), "conflict", "overlap")


def test_a_pass_is_journaled_without_pydantic(one_team):
    assert one_team.blue
    line = [sys.executable, quiet_check.__file__, one_team.home, one_team.key, "BlueLake", "a.py"]
    assert subprocess.check_output(line, text=True) == "None False\n"
    with closing(database.connect(str(one_team.home))) as connection:
        entry = json.loads(next(journal.rows(connection, newest_first=True)).entry)
    receipt_validator().validate(entry["receipt"])
    assert (entry["receipt"]["operation"], entry["request"]["paths"]) == ("hook", ["a.py"])
