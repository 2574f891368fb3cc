"""Watching a tool starts few git processes, and sees as much as if it asked git each time."""

import os
import shutil

import pytest

from agent_mail_adapter.work import agents
from tests.support.servers import git, make_repo
from tests.support.workers import Worker
from tests.work.support import BLUES, claims, let_pass, offered, script_writing


@pytest.fixture
def counted(start, tmp_path):
    """Start an agent, and give a function that lists the git commands since it was last called."""
    (folder := tmp_path / "bin").mkdir()
    log = folder / "log"
    (folder / "git").write_text(f'#!/bin/sh\necho "$*" >> {log}\nexec {shutil.which("git")} "$@"\n')
    (folder / "git").chmod(0o755)
    agent = start("BlueLake", PATH=f"{folder}{os.pathsep}{os.environ['PATH']}")
    agent.write("first.py", "It registers.")
    agent.prompt()

    def commands():
        lines = log.read_text().splitlines()
        log.write_text("")
        return [line.partition(" status ")[2].rpartition("=none ")[2] or line for line in lines]

    commands()
    return agent, commands


@pytest.mark.parametrize(("name", "looks_at_first"), [("a.py", 2), ("new.py", 1)])
def test_an_edit_asks_only_for_the_status_of_its_file(counted, name, looks_at_first):
    blue, commands = counted
    for text, looks in (("one", looks_at_first), ("two", 1)):
        blue.write(name, text)
        assert commands() == [f"-- :(top,literal){name}"] * looks


def test_a_command_asks_for_one_full_status(counted):
    blue, commands = counted
    blue.do(script_writing("a.py", BLUES))
    assert commands() == ["--"]


def test_a_tool_that_only_reads_starts_no_git(counted):
    blue, commands = counted
    blue.news()
    assert commands() == []


def test_a_sign_of_an_agent_is_stored_only_if_it_puts_off_the_lapse(team, monkeypatch):
    monkeypatch.setattr(agents, "_RENEWAL_SECONDS", 100)
    blue = Worker(team.blue).write("a.py")
    terms = {"is_working": True, "claims": True, "shares_process": lambda _: True}
    for seconds, rows in ((0, 0), (200, 1)):
        let_pass(team, seconds)
        with blue.local() as local:
            before = local.state.connection.total_changes
            agents.note_event(local, blue.session, **terms)
            assert local.state.connection.total_changes - before == rows


@pytest.mark.parametrize(
    ("name", "before", "since"),
    [
        ("a.py", "", "echo theirs > a.py"),
        ("a.py", "", "echo theirs > a.py && git add a.py"),
        ("a.py", "echo theirs > a.py && git commit -qam Theirs", "git reset -q --soft HEAD~"),
        ("notes.txt", "echo theirs > notes.txt", ""),
        ("x.log", "echo theirs > x.log", ": > .gitignore"),
        ("in/x.c", "mkdir ../in; echo theirs > ../in/x.c", "mv ../in .; : > in/new.c"),
    ],
)
def test_a_persons_change_is_saved_before_an_edit_whatever_the_last_look_saw(
    team, blue, name, before, since
):
    blue.bash(before)
    blue.prompt()
    blue.bash(since)
    blue.write(name, "blue")
    sizes = [each.size for each in team.client().saved_list().saved if each.path == name]
    assert sizes == [len("blue"), len("theirs\n")]


@pytest.mark.parametrize("since", ["rm .gitignore", "git config core.excludesFile /dev/null"])
@pytest.mark.parametrize("tool", ["edit", "command"])
def test_a_persons_file_is_saved_once_it_is_no_longer_ignored(team, blue, since, tool):
    name = "x.log" if since.startswith("rm") else "x.tmp"
    (team.folder / "excludes").write_text("*.tmp")
    blue.bash(f"git config core.excludesFile {team.folder}/excludes; echo theirs > {name}")
    blue.prompt()
    blue.bash(since)
    if tool == "edit":
        blue.write(name, "blue")
    else:
        blue.do("git clean -fq")
    copies = [each for each in team.client().saved_list().saved if each.path == name]
    assert len("theirs\n") in [each.size for each in copies]


def test_work_in_a_repository_that_is_no_submodule_outlasts_a_full_look(team, blue):
    inner = make_repo(team.repo / "inner", {"x.c": ""})
    blue.write("inner/x.c", "blue")
    blue.do("true")
    assert claims(team) == [("BlueLake", "inner/x.c")]
    git(inner, "restore", "x.c")
    assert offered(team, blue.prompt()) == ["blue"]
