"""Whether a file has an edit, judged on texts that are put together with it and without it."""

import random

import pytest

from agent_mail_adapter.project.history.containment import has_edit

BLOCKS = [[f"def f{n}():", f"    x = {n}", "    return x", "", ""] for n in range(12)]


def text(*halves):
    return "".join(f"{line}\n" for half in halves for line in half).encode()


def edited(chance, half, who):
    lines, at = list(half), chance.randrange(4, len(half) - 7)
    moved = lines[at]
    lines[at : at + chance.randint(0, 2)] = chance.choice([[], [""], [who], ["    return x"]])
    if chance.random() < 0.2:
        lines.insert(chance.randrange(4, len(lines) - 4), moved)
    return lines


def test_an_edit_is_found_beside_another_and_never_without_it():
    chance = random.Random(1)
    top, bottom = ([line for block in part for line in block] for part in (BLOCKS[:6], BLOCKS[6:]))
    for _ in range(500):
        ours, theirs = edited(chance, top, "ours"), edited(chance, bottom, "theirs")
        if ours != top:
            old, new = text(top, bottom), text(ours, bottom)
            assert has_edit(old, new, text(ours, theirs))
            assert not has_edit(old, new, text(top, theirs))


@pytest.mark.parametrize(
    ("old", "new", "found", "expected"),
    [
        (b"a\nb\n", b"a\nx\nb\n", b"a\r\nx\r\nb\r\nc\r\n", True),
        (b"a\nb\nc\n", b"a\nx\nb\nc\n", b"a\nb\nc\nx\n", False),
        (b"a\n", b"a\nx\n", b"a\ny\nx\n", True),
        (b"a\nb\n", b"a\r\nb\r\n", b"a\nb\nc\n", False),
        (b"\0a\n", b"\0a\nx\n", b"\0a\nx\ny\n", False),
    ],
)
def test_line_ends_places_and_binary_files(old, new, found, expected):
    assert has_edit(old, new, found) is expected
