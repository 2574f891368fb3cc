"""Binding to `am`, which makes a ledger only together with its first agent."""

import pytest

from tests.audit.test_doctor import results
from tests.support.servers import make_repo
from tests.support.team import ends, hold


def test_bind_makes_no_agent_and_the_ledger_reads_as_empty_until_one_registers(team):
    assert not team.server.sql("SELECT 1 FROM projects WHERE human_key = ?", team.key)
    assert ends(team.client().reservations()).reservations == ()
    assert ends(team.client().thread("bd-1")).messages == ()
    ends(team.client().doctor())
    again = ends(team.client().bind(**team.binding), code="already_bound").binding
    assert (again.mode, again.database) == ("cli", str(team.am.root / "storage.sqlite3"))

    ends(hold(team.blue, "src/a.py"))
    assert set(results(ends(team.client().doctor())).values()) == {"passed"}
    joined = ends(team.client(home=team.folder / "new").bind(**team.binding), code="joined")
    assert [agent.name for agent in joined.agents] == ["BlueLake"]


def test_a_ledger_that_was_replaced_or_lost_is_not_taken_for_an_empty_one(team):
    team.agent("BlueLake")
    update = "UPDATE projects SET {} WHERE human_key = ?"
    team.server.execute(update.format("created_at = '2020-01-01 00:00:01.5'"), team.key)
    ends(team.client().reservations(), "degraded", "mailbox_changed")
    team.server.execute(update.format("slug = 'lost-' || id, human_key = '/' || id"), team.key)
    ends(team.client().reservations(), "degraded", "mailbox_changed")


def test_two_projects_with_one_slug_are_refused_before_either_ledger_exists(team):
    first, second = (make_repo(team.folder / name) for name in ("b-c", "b/c"))
    ends(team.client(project=first).bind(**team.binding), code="ledger_awaited")
    ends(team.client(project=second).bind(**team.binding), "refused", "slug_collision")


def test_repositories_that_share_an_awaited_ledger_share_its_mailbox(am_team):
    team = am_team(bind=False)
    shared = {**team.binding, "project_key": team.key}
    ends(team.client().bind(**shared, prefix="web"))
    ends(hold(team.blue, "a.py"))
    other = team.client("BlueLake", project=make_repo(team.folder / "api"))
    ends(other.bind(**shared, prefix="api"), code="joined")
    assert [lease.path for lease in ends(other.reservations()).reservations] == ["web/a.py"]


def test_am_is_never_run_while_the_database_is_unknown(am_team):
    team = am_team(bind=False)
    (team.am.root / "projects").mkdir(parents=True)
    ends(team.client().bind(**team.binding), "refused", "database_unknown")
    assert team.am.calls() == []

    database = team.folder / "elsewhere.sqlite3"
    ends(team.client().bind(**team.binding, database=database))
    other = team.client(project=make_repo(team.folder / "other"))
    ends(other.bind(**team.binding, database=f"{database}2"), "refused", "wrong_database")
    assert ends(other.bind(**team.binding)).binding.database == str(database)


@pytest.mark.parametrize(("script", "code"), [(None, "no_am"), ("#!/bin/sh\necho hi\n", "not_am")])
def test_without_am_it_is_unavailable(team, script, code):
    team.am.path.unlink()
    if script:
        team.am.path.write_text(script)
        team.am.path.chmod(0o755)
    ends(team.client().check(["a.py"], require="unclaimed"), "unavailable", code)
    ends(team.client().doctor(), "unavailable", code)
