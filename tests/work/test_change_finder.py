"""Whether a file has an edit, judged on texts that are put together with it and without it."""

import random

import pytest

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.git_reader import Version
from agent_mail_adapter.project.history.commits import Change
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work.merges.change_finder import ChangeFinder
from agent_mail_adapter.work.merges.trial import trial_in
from tests.support.servers import make_repo

BLOCKS = [[f"def f{n}():", f"    x = {n}", "    return x", "", ""] for n in range(12)]


def have_edits(folder, cases):
    """For each old, new and found text, whether the last has the edit between the others."""
    top = make_repo(folder)
    names = {each: str(number) for number, each in enumerate({t for case in cases for t in case})}
    for content, name in names.items():
        (top / name).write_bytes(content)
    with trial_in(Repository(str(top)), [], Deadline(120)) as trial:
        entries, finder = trial.uncommitted(str(top)), ChangeFinder(trial)
        versions = ([Version(*entries[names[each]]) for each in case] for case in cases)
        questions = [(Change((old,), new), found) for old, new, found in versions]
        finder.prepare(questions)
        return [finder.has(*question) for question in questions]


def text(*halves):
    return "".join(f"{line}\n" for half in halves for line in half).encode()


def edited(chance, half, who):
    lines, at = list(half), chance.randrange(4, len(half) - 7)
    moved = lines[at]
    lines[at : at + chance.randint(0, 2)] = chance.choice([[], [""], [who], ["    return x"]])
    if chance.random() < 0.2:
        lines.insert(chance.randrange(4, len(lines) - 4), moved)
    return lines


def test_an_edit_is_found_beside_another_and_never_without_it(tmp_path):
    chance, cases = random.Random(1), []
    top, bottom = ([line for block in part for line in block] for part in (BLOCKS[:6], BLOCKS[6:]))
    for _ in range(500):
        ours, theirs = edited(chance, top, "ours"), edited(chance, bottom, "theirs")
        if ours != top:
            old, new = text(top, bottom), text(ours, bottom)
            cases += [(old, new, text(ours, theirs)), (old, new, text(top, theirs))]
    assert have_edits(tmp_path, cases) == [True, False] * (len(cases) // 2)


@pytest.mark.parametrize(
    ("old", "new", "found", "expected"),
    [
        (b"a\nb\n", b"a\nx\nb\n", b"a\r\nx\r\nb\r\nc\r\n", True),
        (b"a\nb\nc\n", b"a\nx\nb\nc\n", b"a\nb\nc\nx\n", False),
        (b"a\n", b"a\nx\n", b"a\ny\nx\n", True),
        (b"a\nb\n", b"a\r\nb\r\n", b"a\nb\nc\n", False),
        (b"\0a\n", b"\0a\nx\n", b"\0a\nx\ny\n", False),
        (b"x = 1 + 2\nb\n", b"x = 1\nb\n", b"x = 1 + 2\nc\n", False),
        (b"a\nb\nc\n", b"a\nc\n", b"a\nd\n", True),
        (b"a\nb\nc\n", b"a\nc\n", b"a\nb\nd\n", False),
        (b"x = 0\n", b"x = 1\n", b"x = 1 + 2\n", False),
        (b"f(a)\n", b"f(a, 'b')\n", b'f(\n    a,\n    "b",\n)\n', True),
    ],
)
def test_line_ends_places_and_binary_files(tmp_path, old, new, found, expected):
    assert have_edits(tmp_path, [(old, new, found)]) == [expected]
