"""The hand-over in a repository whose refs and reflogs only git can read."""

import os

import pytest

from agent_mail_adapter.work.merges.sides import Sides
from tests.reservations import test_handover as handover
from tests.reservations.test_handover import FILE, TEXT, Office, blue, green, office  # noqa: F401
from tests.support.team import Team
from tests_extra.programs import NEW_GIT


@pytest.fixture(scope="module")
def shared_office(shared_servers, tmp_path_factory):
    if not NEW_GIT.exists():
        pytest.fail("A recent git is not installed; run `python3 scripts/test_extra.py`.")
    server, programs = shared_servers("upstream"), tmp_path_factory.mktemp("programs")
    (programs / "git").symlink_to(NEW_GIT)
    files = {FILE: TEXT, "src/b.py": TEXT, "docs/guide.md": TEXT}
    team = Team(server, tmp_path_factory.mktemp("reftable"), files=files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(programs), prepend=os.pathsep)
        handover.git(team.repo, "refs", "migrate", "--ref-format=reftable")
        assert (team.repo / ".git" / "reftable").is_dir()
        yield Office(team)


test_rewriting = handover.test_it_follows_an_amend_a_rebase_and_a_detached_head
test_others_commits = handover.test_only_the_holders_work_on_the_path_counts
test_removal = handover.test_a_branch_outlives_its_worktree_and_abandoned_work_is_dropped
test_delivery = handover.test_work_that_was_delivered_is_found_on_main
test_renaming = handover.test_a_branch_that_was_renamed_before_anyone_asked
test_no_trace = handover.test_a_squash_of_commits_that_left_no_trace_is_unknown
test_nothing_is_written = handover.test_uncommitted_work_of_each_kind_and_nothing_is_written


def test_the_branch_of_an_agent_that_has_gone_is_a_side(office, blue):  # noqa: F811
    commit = handover.finished(blue)
    office.main.git("worktree", "remove", blue.top)
    with office.main.context() as context:
        assert [(s.branch, s.head) for s in Sides(context).left_branches] == [("blue", commit)]
