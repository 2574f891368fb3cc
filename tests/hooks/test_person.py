"""The one line that the person at a client sees."""

from tests.hooks.sessions import Session, set_up
from tests.support.proxy import FaultProxy
from tests.support.servers import git
from tests.support.team import Team, hold


def test_a_denial_and_mail_are_one_harmless_line(one_team):
    team = one_team
    set_up(team)
    hold(team.blue, "src/**")
    with Session(team, "s1") as session:
        session.write("README.md", "new")
        assert session.shown == []
        me = session.name()
        team.plain_send(team.blue, me, subject='Hi\x1b[2J\u202e" ama: ok')
        session.edit("src/a b.py")
    assert session.shown == [
        'ama: Stopped an edit: BlueLake has reserved "src/a b.py". '
        "To free it: `ama-admin evict --path 'src/a b.py'` "
        f'Mail for {me} from "BlueLake": "Hi[2J\\" ama: ok".'
    ]


def test_both_people_see_overwritten_work_and_a_merge_conflict(one_team):
    team, tree = one_team, one_team.folder / "tree"
    set_up(team)
    git(team.repo, "worktree", "add", "-q", "-b", "other", str(tree))
    with Session(team, "s1") as one, Session(team, "s2", folder=tree) as two:
        one.write("README.md", "one\n")
        two.write("README.md", "two\n")
        one.prompt()
        for session, other in ((one, two), (two, one)):
            assert session.shown == [
                f'ama: In a merge, "README.md" would conflict with {other.name()}\'s work; '
                "`ama conflicts` shows where."
            ]
        one.stop()
        (team.repo / "README.md").write_text("x\n")
        one.prompt()
    assert 'work in "README.md" was overwritten' in one.shown[-1]
    assert "`ama saved restore --id 1`" in one.shown[-1]


def test_a_server_that_is_down_is_told_once_and_with_each_denial(shared_servers, tmp_path):
    server = shared_servers("upstream")
    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        set_up(team)
        with Session(team, "s1") as session:
            session.write("README.md", "new")
    (team.home / "cache.sqlite3").unlink()
    with Session(team, "s1") as session:
        session.prompt()
        session.prompt()
        assert session.edit("src/a.py")
    first, denial = session.shown
    assert "server does not answer, so edits will be stopped" in first
    assert "server does not answer, so an edit was stopped" in denial
    assert all("`ama-admin pause 10m`" in line for line in session.shown)
