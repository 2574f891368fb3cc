"""What `behind` says, against real worktrees, with git's own commits as the truth."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_mail_adapter import OutcomeError
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.polling import fresh_context
from agent_mail_adapter.project.history import tenures
from agent_mail_adapter.reservations import handover
from agent_mail_adapter.state import cleanup
from agent_mail_adapter.work import disk
from agent_mail_adapter.work.merges.trial import Trial
from tests.support.servers import git
from tests.support.team import AMA, Team, ends, hold, parsed_receipt
from tests.support.waiters import Waiters, places

pytestmark = pytest.mark.slow

FILE = "src/a.py"
TEXT = "".join(f"line {number}\n" for number in range(20))


class Desk:
    """An agent and its checkout."""

    def __init__(self, team, agent, top):
        self.team, self.agent, self.top = team, agent, Path(top)
        self.client = team.client(agent, project=top)

    def git(self, *arguments):
        return git(self.top, *arguments).strip()

    def edit(self, old, new, file=FILE):
        path = self.top / file
        path.write_text(path.read_text().replace(f"{old}\n", f"{new}\n"))

    def commit(self, *options, message="Work"):
        self.git("add", "--all")
        self.git("commit", "--message", message, *options)
        return self.git("rev-parse", "HEAD")

    def change(self, old="line 3", new="blue 3", *options):
        self.edit(old, new)
        return self.commit(*options, message=new)

    def held(self, *paths):
        """Reserve and release, as a holder may do its work afterwards."""
        ends(self.client.release(ends(hold(self.client, *(paths or [FILE]))).made))

    def behind(self, *paths):
        receipt = ends(self.client.check(paths or [FILE], require="unclaimed"), "ok", None)
        return [(each.path, each.agent, each.commit, each.branch) for each in receipt.behind]

    def context(self):
        return fresh_context(Call("hook", str(self.team.home)), str(self.top), self.agent)


class Office:
    """One project for all tests. Each gets new worktrees, and an empty record of holders."""

    def __init__(self, team):
        self.team, self.count = team, 0
        self.main = Desk(team, team.red.agent, team.repo)
        self.start = self.main.git("rev-parse", "HEAD")
        with self.main.context() as context:
            assert not tenures.load(context)

    def desk(self, client, branch):
        self.count += 1
        top = self.team.folder / f"tree {self.count}"
        self.main.git("worktree", "add", "-b", branch, top, self.start)
        return Desk(self.team, client.agent, top)

    def clear(self):
        for client in (self.team.blue, self.team.green, self.team.red):
            if ids := [r.id for r in client.reservations().reservations if r.agent == client.agent]:
                ends(client.release(ids))
        with self.main.context() as context:
            context.call.database().executescript("DELETE FROM tenures; DELETE FROM told")
        shutil.rmtree(self.team.repo / ".git" / "worktrees", ignore_errors=True)
        self.main.git("reset", "--hard", self.start)
        if others := set(self.main.git("branch", "--format=%(refname:short)").split()) - {"main"}:
            self.main.git("branch", "-D", *others)


@pytest.fixture(scope="module")
def shared_office(shared_servers, tmp_path_factory):
    files = {FILE: TEXT, "src/b.py": TEXT, "docs/guide.md": TEXT}
    return Office(
        Team(shared_servers("upstream"), tmp_path_factory.mktemp("handover"), files=files)
    )


@pytest.fixture
def office(shared_office):
    yield shared_office
    shared_office.clear()


@pytest.fixture
def blue(office):
    return office.desk(office.team.blue, "blue")


@pytest.fixture
def green(office):
    return office.desk(office.team.green, "green")


@pytest.fixture
def started(monkeypatch):
    """The programs that are started from now on."""
    commands, real = [], subprocess.Popen.__init__

    def start(self, command, *arguments, **options):
        commands.append(command)
        real(self, command, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", start)
    return commands


def test_a_worker_merges_the_named_commit_and_goes_on(office, blue, green):
    terms = {"ttl": "10m", "exclusive": True, "reason": "bd-1"}
    with blue.client.holding(["src/"], **terms) as holding:
        assert holding.behind == ()
        commit = blue.change()
    stopped = ends(hold(green.client, FILE, stop_if_behind=True), "refused", "behind")
    assert stopped.behind[0].commit == commit
    with (
        pytest.raises(OutcomeError) as error,
        green.client.holding([FILE], **terms, stop_if_behind=True),
    ):
        pytest.fail("The block ran.")
    assert error.value.receipt.behind == stopped.behind
    ends(green.client.check([FILE], require="unclaimed", stop_if_behind=True), "refused", "behind")
    assert office.team.live() == []

    with green.client.holding([FILE], **terms) as holding:
        [work] = holding.behind
        assert (work.path, work.agent, work.commit, work.branch) == (
            FILE,
            "BlueLake",
            commit,
            "blue",
        )
        green.git("merge", work.commit)
        assert ends(green.client.check([FILE], stop_if_behind=True)).behind == ()
    assert holding.receipt.behind == (work,)


def test_coordinate_and_run_tell_it(office, blue, green):
    blue.held()
    commit = blue.change()
    command = ["run", "--project", green.top, "--path", FILE, "--ttl", "5m", "--exclusive"]
    done = subprocess.run(
        [*AMA, *command, "--reason", "bd-1", "--", "sh", "-c", "git merge -q $AMA_BEHIND"],
        env=os.environ | office.team.environment("GreenCastle"),
        cwd=green.top,
        capture_output=True,
        text=True,
    )
    assert parsed_receipt(done.stderr.splitlines()[-1]).behind[0].commit == commit
    assert green.git("rev-parse", "HEAD") == commit

    reserve = {"paths": [FILE], "ttl_seconds": 60, "exclusive": True, "reason": "bd-1"}
    receipt = ends(
        office.main.client.coordinate({"writers": ["RedStone", "BlueLake"], "reserve": reserve})
    )
    assert (receipt.behind[0].commit, receipt.behind_count) == (commit, 1)


@pytest.mark.parametrize("how", ["merge", "cherry-pick", "rebase", "squash"])
def test_it_clears_however_the_work_arrives(blue, green, how):
    blue.held()
    first, last = blue.change(), blue.change("line 4", "blue 4")
    green.change("line 15", "green 15")
    assert green.behind() == [(FILE, "BlueLake", last, "blue")]
    if how == "squash":
        green.git("merge", "--squash", "blue")
        assert green.behind() == []
        green.commit()
    else:
        green.git(how, *([first, last] if how == "cherry-pick" else [last]))
    green.change("blue 3", "green 3")
    assert green.behind() == []
    later = blue.change("blue 4", "line 4")
    assert green.behind() == [(FILE, "BlueLake", later, "blue")]


def test_part_of_the_work_is_not_enough_and_a_resolved_conflict_is(blue, green):
    blue.held()
    first, last = blue.change("line 19", "line 19\nblue"), blue.change()
    green.change("line 19", "line 19\ngreen")
    green.git("cherry-pick", last)
    assert green.behind() == [(FILE, "BlueLake", last, "blue")]
    with pytest.raises(subprocess.CalledProcessError):
        green.git("cherry-pick", first)
    (green.top / FILE).write_text((blue.top / FILE).read_text().replace("blue\n", "green\nblue\n"))
    green.commit()
    assert green.behind() == []


def test_it_follows_an_amend_a_rebase_and_a_detached_head(office, blue, green):
    blue.held()
    blue.change()
    amended = blue.change("line 4", "blue 4", "--amend")
    assert green.behind() == [(FILE, "BlueLake", amended, "blue")]
    office.main.change("line 15", "main 15")
    blue.git("rebase", "main")
    assert green.behind() == [(FILE, "BlueLake", blue.git("rev-parse", "HEAD"), "blue")]
    blue.git("switch", "--detach")
    detached = blue.change("line 5", "blue 5")
    assert green.behind() == [(FILE, "BlueLake", detached, None)]


def test_only_the_holders_work_on_the_path_counts(office, blue, green):
    blue.change("line 1", "before holding")
    blue.held()
    blue.edit("line 3", "not held", "src/b.py")
    blue.commit()
    office.main.change("line 15", "main 15")
    blue.git("rebase", "main")
    office.main.change("line 10", "main 10")
    blue.git("merge", "main")
    assert green.behind("src/") == []
    blue.held("docs/")
    blue.edit("line 3", "tried", "docs/guide.md")
    blue.commit()
    blue.git("revert", "HEAD")
    assert green.behind("**") == []


def test_a_branch_outlives_its_worktree_and_abandoned_work_is_dropped(office, blue, green):
    blue.held()
    commit = blue.change()
    office.main.git("worktree", "remove", blue.top)
    assert green.behind() == [(FILE, "BlueLake", commit, "blue")]
    office.main.git("branch", "--move", "blue", "kept")
    assert green.behind() == [(FILE, "BlueLake", commit, "kept")]
    office.main.git("branch", "-D", "kept")
    office.main.change("line 15", "main 15")
    assert green.behind() == []


@pytest.mark.parametrize(
    ("how", "late"), [("--no-ff", False), ("--no-ff", True), ("--squash", False)]
)
def test_work_that_was_delivered_is_found_on_main(office, blue, green, how, late):
    made = ends(hold(blue.client, FILE)).made
    commit = None if late else blue.change()
    ends(blue.client.release(made))
    commit = commit or blue.change()
    office.main.git("merge", how, "blue")
    if how == "--squash":
        commit = office.main.commit(message="Deliver")
    office.main.git("worktree", "remove", blue.top)
    office.main.git("branch", "-D", "blue")
    assert green.behind() == [(FILE, "BlueLake", commit, "main")]
    green.git("merge", commit)
    assert green.behind() == []


def deliver(office, blue, text=None, message="Deliver"):
    """Squash the holder's branch into main, and delete it with its worktree."""
    with suppress(subprocess.CalledProcessError):  # `text` resolves the conflict.
        office.main.git("merge", "--squash", "blue")
    if text:
        (office.main.top / FILE).write_text(text)
    commit = office.main.commit(message=message)
    remove(office, blue)
    return commit


def remove(office, blue):
    office.main.git("worktree", "remove", blue.top)
    office.main.git("branch", "-D", "blue")


def finished(blue):
    """Reserve, commit and release."""
    made = ends(hold(blue.client, FILE)).made
    commit = blue.change()
    ends(blue.client.release(made))
    return commit


def is_unsure(desk):
    receipt = desk.client.check([FILE], require="unclaimed", stop_if_behind=True)
    return "BlueLake" in ends(receipt, "degraded", "behind_unknown").not_observed[0]


@pytest.mark.parametrize(
    ("on_main", "delivered"),
    [
        ("main 3", TEXT.replace("line 3", "main 3\nblue 3")),
        ("main 3", TEXT.replace("line 3", "both 3")),
        (None, TEXT.replace("line 3", "blue 3").replace(" ", "  ")),
        (None, TEXT.replace("line 3", "blue 3").upper()),
    ],
    ids=["both kept", "rewritten", "formatted", "formatted beyond recognition"],
)
def test_a_squash_that_changed_the_work_still_carries_it(office, blue, green, on_main, delivered):
    finished(blue)
    earlier = office.main.change("line 3", on_main) if on_main else office.start
    squash = deliver(office, blue, delivered)
    (office.main.top / FILE).write_text(f"{delivered}more\n")
    if on_main:
        office.main.commit()
    for _ in ("before", "after it has main's side of the conflict"):
        assert green.behind() == [(FILE, "BlueLake", squash, "main")]
        green.git("merge", earlier)
    ends(hold(green.client, FILE, stop_if_behind=True), "refused", "behind")
    green.git("merge", squash)
    assert green.behind() == []


def test_a_squash_that_moved_the_holders_line_carries_it(office, blue, green):
    made = ends(hold(blue.client, FILE)).made
    blue.change("line 9", "line 9\nimport abc")
    ends(blue.client.release(made))
    squash = deliver(office, blue, f"import abc\n{TEXT}")
    assert green.behind() == [(FILE, "BlueLake", squash, "main")]
    green.git("merge", squash)
    assert green.behind() == []


def test_a_late_commit_on_another_file_is_unknown_though_an_earlier_was_seen(office, blue, green):
    blue.held("src/")
    office.main.git("merge", finished(blue))
    green.git("merge", "main")
    blue.edit("line 9", "late", "src/b.py")
    blue.commit()
    deliver(office, blue)
    ends(green.client.check(["src/"], require="unclaimed"), "ok", "behind_unknown")


def test_a_later_change_to_delivered_lines_is_not_the_holders(office, blue, green):
    finished(blue)
    green.git("merge", deliver(office, blue))
    office.main.change("blue 3", "main 3")
    assert green.behind() == []


@pytest.mark.parametrize("how", ["squash", "rebase"])
def test_delivered_work_counts_until_it_is_reverted(office, blue, green, how):
    commit = finished(blue)
    office.main.change("line 15", "main 15")
    if how == "squash":
        deliver(office, blue)
    else:
        office.main.git("-c", "user.email=host@example.invalid", "cherry-pick", commit)
        remove(office, blue)
    delivered = office.main.git("rev-parse", "HEAD")
    office.main.change("line 10", "main 10")
    assert green.behind() == [(FILE, "BlueLake", delivered, "main")]
    office.main.git("revert", delivered)
    assert green.behind() == []


def test_a_rivals_commit_is_not_put_down_to_a_holder_that_gave_up(office, blue, green):
    finished(blue)
    remove(office, blue)
    green.held()
    commit = green.change("line 3", "green 3")
    assert office.main.behind() == [(FILE, "GreenCastle", commit, "green")]


@pytest.mark.parametrize("trace", ["pruned", "never seen"])
def test_a_squash_of_commits_that_left_no_trace_is_unknown(office, blue, green, trace):
    blue.held()
    blue.change()
    if trace == "pruned":
        blue.held()
    squash = deliver(office, blue)
    if trace == "pruned":
        office.main.git("gc", "--quiet", "--prune=now")
    assert is_unsure(green)
    green.git("merge", squash)
    assert green.behind() == []


def test_a_branch_that_was_renamed_before_anyone_asked(office, blue, green):
    blue.held()
    commit = blue.change()
    office.main.git("worktree", "remove", blue.top)
    office.main.git("branch", "--move", "blue", "kept")
    assert green.behind() == [(FILE, "BlueLake", commit, "kept")]


def test_a_cherry_pick_is_enough_though_the_holders_base_is_newer(office, blue, green):
    office.main.change("line 15", "main 15")
    blue.git("merge", "main")
    green.git("cherry-pick", finished(blue))
    assert green.behind() == []


def test_only_a_file_that_both_changed_needs_a_trial_merge(blue, green, monkeypatch):
    def fail(*_):
        raise OSError("a trial merge needs git 2.38 or later")

    monkeypatch.setattr(Trial, "_merge", fail)
    commit = finished(blue)
    assert green.behind() == [(FILE, "BlueLake", commit, "blue")]
    shutil.copy(blue.top / FILE, green.top / FILE)
    assert green.behind() == []
    green.git("restore", FILE)
    green.change("line 15", "green 15")
    assert is_unsure(green)
    green.git("merge", commit)
    assert green.behind() == []


def test_uncommitted_work_of_each_kind_and_nothing_is_written(office, blue, green):
    ends(hold(blue.client, "**", exclusive=False))
    blue.edit("line 3", "blue 3")
    blue.git("mv", "src/b.py", "src/c.py")
    (blue.top / "docs/guide.md").unlink()
    (blue.top / "src/né [1].py").write_text("new\n")
    (green.top / "src/b.py").touch()  # So that git would refresh the index.

    def files():
        found = (office.team.repo / ".git").rglob("*")
        return {path: path.stat().st_mtime_ns for path in found}

    before = files()
    receipt = ends(green.client.check(["**"], require="unclaimed"))
    assert files() == before
    assert {(b.uncommitted, b.commit, b.worktree) for b in receipt.behind} == {
        (True, None, str(blue.top))
    }
    names = {FILE, "src/b.py", "src/c.py", "docs/guide.md", "src/né [1].py"}
    assert {each.path for each in receipt.behind} == names
    shutil.copy(blue.top / FILE, green.top / FILE)
    green.edit("line 15", "green 15")
    green.git("add", FILE)  # The trial merge gives this very blob.
    before = files()
    assert green.behind() == []
    assert files() == before
    commit = blue.commit()
    assert {(path, id_) for path, _, id_, _ in green.behind("**")} == {
        (name, commit) for name in names - {FILE}
    }


def test_what_lay_in_the_worktree_before_is_not_the_holders(blue, green, monkeypatch):
    monkeypatch.setattr("agent_mail_adapter.work.merges.missing_work._TICK", 0)
    (blue.top / "src/notes.txt").write_text("old\n")
    blue.edit("line 3", "blue 3")
    blue.held("src/", FILE)
    assert green.behind("src/") == [(FILE, "BlueLake", None, "blue")]


def test_a_holder_that_never_released_and_named_the_main_checkout(office, blue, green):
    team = office.team
    ends(team.blue.register(program="pytest", model="none", worktree=blue.top))
    ends(hold(team.blue, FILE))
    commit = blue.change()
    team.plain("release_file_reservations", agent_name=blue.agent)
    assert [each.commit for each in ends(hold(green.client, FILE)).behind] == [commit]


def test_each_holder_in_a_chain_is_named_for_its_own_work(office, blue, green):
    blue.held()
    first = blue.change()
    green.held()
    green.git("merge", first)
    second = green.change("line 9", "green 9")
    assert office.main.behind() == [
        (FILE, "GreenCastle", second, "green"),
        (FILE, "BlueLake", first, "blue"),
    ]
    assert blue.behind() == [(FILE, "GreenCastle", second, "green")]


def test_a_worktree_that_is_used_again_keeps_its_holders_apart(office, blue):
    blue.held()
    first = blue.change()
    blue.git("switch", "--create", "next", "main")
    successor = Desk(office.team, office.team.green.agent, blue.top)
    assert successor.behind() == [(FILE, "BlueLake", first, "blue")]
    successor.held()
    second = successor.change("line 9", "green 9")
    assert sorted(office.main.behind()) == [
        (FILE, "BlueLake", first, "blue"),
        (FILE, "GreenCastle", second, "next"),
    ]


def test_a_long_list_is_cut_but_names_every_commit(blue, green):
    blue.held("src/**")
    first = blue.change()
    for number in range(120):
        (blue.top / f"src/{number}.py").write_text("new\n")
    second = blue.commit()
    receipt = ends(hold(green.client, "*.py"))
    assert (len(receipt.behind), receipt.behind_count) == (50, 121)
    assert {each.commit for each in receipt.behind} == {first, second}


def test_a_second_clone_on_this_host(office, green, tmp_path):
    team = office.team
    office.main.git("clone", team.repo, tmp_path / "clone")
    clone = Desk(team, team.blue.agent, (tmp_path / "clone").resolve())
    ends(clone.client.bind(**team.binding, project_key=team.key))
    clone.held()
    commit = clone.change()
    green.change("line 15", "green 15")
    [work] = ends(green.client.check([FILE], require="unclaimed")).behind
    assert (work.commit, work.branch, work.worktree) == (commit, "main", str(clone.top))
    green.git("fetch", work.worktree, work.branch)
    green.git("cherry-pick", commit)
    assert green.behind() == []


def test_without_reflogs(office, blue, green):
    shutil.rmtree(office.team.repo / ".git" / "logs")
    shutil.rmtree(Path(blue.git("rev-parse", "--absolute-git-dir")) / "logs")
    blue.held()
    blue.edit("line 3", "blue 3")
    blue.git("-c", "core.logAllRefUpdates=false", "commit", "--all", "--message=Work")
    assert green.behind() == [(FILE, "BlueLake", blue.git("rev-parse", "HEAD"), "blue")]


def test_no_git_starts_in_one_checkout_or_for_other_paths(office, started):
    main = office.main
    main.held()
    main.change()
    main.edit("line 4", "red 4")
    started.clear()
    assert ends(hold(office.team.green, FILE)).behind == ()
    assert started == []
    blue = office.desk(office.team.blue, "blue")
    started.clear()
    assert ends(hold(blue.client, "src/b.py", "src/*.md")).behind == ()
    assert started == []


def test_a_failure_of_git_is_said(office, blue, green):
    blue.held()
    commit = blue.change()
    (Path(blue.git("rev-parse", "--absolute-git-dir")) / "index").write_text("damaged")
    told = ends(green.client.check([FILE], require="unclaimed"), "ok", "behind_unknown")
    assert told.behind[0].commit == commit
    assert "BlueLake" in told.not_observed[0]
    green.git("merge", commit)
    ends(hold(green.client, FILE, stop_if_behind=True), "degraded", "behind_unknown")
    assert office.team.live() == []


def test_the_record_is_bounded(office, blue, monkeypatch):
    monkeypatch.setattr(tenures, "MOST_TENURES", 3)
    monkeypatch.setattr(tenures, "MOST_PATTERNS", 5)
    with blue.context() as context:
        for number in range(6):
            blue.git("switch", "--create", f"task{number}")
            handover.note(context, [f"file{number}"])
        assert [each.branch for each in tenures.load(context)] == ["task5", "task4", "task3"]
        handover.note(context, [f"other{number}" for number in range(9)])
        assert [len(each.patterns) for each in tenures.load(context)] == [5]
        context.call.database().execute("UPDATE tenures SET last_held = 0")
        handover.note(context, ["last"])
        monkeypatch.setattr(cleanup, "ENTRIES_BETWEEN", 0)
        cleanup.run_if_due(context.call.database(), context.call.cache)
        assert context.call.database().execute("SELECT count(*) FROM tenures").fetchone() == (1,)


def test_behind_is_found_at_the_grant_and_outside_the_turn(office, blue, green, monkeypatch):
    made, turns, find = ends(hold(blue.client, FILE)).made, [], handover.find
    monkeypatch.setattr(
        handover,
        "find",
        lambda context, paths: turns.extend(context.call.turns) or find(context, paths),
    )

    def work():
        with green.client.holding([FILE], ttl="5m", exclusive=True, reason="x", wait="1h") as held:
            return held.taken

    with Waiters(office.team) as waiters:
        waiter = waiters.start(work)
        commit = blue.change()
        ends(blue.client.release(made))
        taken = waiter.result(30)
    assert ([each.commit for each in taken.behind], turns) == ([commit], [])
    assert 'on "blue"' in taken.summary
    ends(hold(green.client, FILE, wait="1h", stop_if_behind=True), "refused", "behind")
    assert not places(office.team)


def test_a_waiter_that_is_stopped_hears_why_git_failed(green, monkeypatch):
    monkeypatch.setattr(handover, "find", lambda *_: handover.Finding(failures=["No git."]))
    stopped = hold(green.client, FILE, wait="1h", stop_if_behind=True)
    assert "No git." in ends(stopped, "degraded", "behind_unknown").not_observed


@pytest.mark.parametrize("has_written_the_index", [False, True])
def test_a_merge_that_is_half_done_is_no_work_of_an_earlier_holder(
    blue, green, monkeypatch, has_written_the_index
):
    blue.held()
    merged = green.change("line 3", "green 3")
    green.change("green 3", "later")
    lock = Path(blue.git("rev-parse", "--absolute-git-dir"), "index.lock")
    if has_written_the_index:
        while Path(lock.with_name("logs"), "HEAD").stat().st_ctime > time.time() - 0.05:
            time.sleep(0.01)  # The clock of files is coarse.
        blue.git("read-tree", "-mu", merged)
    else:
        lock.touch()
        (blue.top / FILE).unlink()
    waits = []

    def finish(seconds):
        waits.append(seconds)
        lock.unlink(missing_ok=True)
        time.sleep(seconds)
        blue.git("reset", "--hard", merged)

    monkeypatch.setattr(disk, "time", SimpleNamespace(time=time.time, sleep=finish))
    monkeypatch.setattr(disk, "_LOCK_SECONDS", 600)
    monkeypatch.setattr(disk, "_HEAD_SECONDS", 600)
    assert green.behind() == []
    assert waits
