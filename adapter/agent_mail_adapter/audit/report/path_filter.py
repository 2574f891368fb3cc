"""What the page's path filter works from, so that it needs no pattern rules of its own.

It gets `--path`'s answer for the names and patterns that the report suggests, and compiled automata
for any other plain name. For a pattern that is new to it, it gives the command to run.
"""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from agent_mail_adapter.audit.entries import PathRules, out_of_time
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.patterns.compiled import CompiledSet, has_file_name
from agent_mail_adapter.patterns.spelling import nfc
from agent_mail_adapter.state.repository import Repository, git


def path_filter(call: Call, rules: PathRules, paths: Sequence[str]) -> dict[str, Any]:
    """Make the data from which `path_filter.js` tells which of these paths overlap a typed one."""
    stored = CompiledSet(paths, rules.tree, roots=lambda: rules.roots)
    here = [path.removeprefix(rules.prefix) for path in paths if path.startswith(rules.prefix)]
    files = _files(rules.repository, call.deadline) if rules.has_checkout else []
    links = [name for name in files if os.path.islink(os.path.join(rules.repository.top, name))]
    # The page cannot see the disk, so it is told of `Makefile`, `[id].tsx` and the folder `v1.2`.
    misleading = [
        name
        for name in {*files, *(folder for name in files for folder in _folders(name))}
        if "[" in name or rules.tree.may_be_folder(rules.prefix + name) == has_file_name(name)
    ]
    answers = {}
    for name in sorted({*_suggested([*here, *links]), *misleading}):
        if not call.deadline.remaining():
            raise out_of_time(call, "in the path filter")
        with suppress(Verdict):  # Another client may have stored what `--path` refuses.
            found = (stored.overlapping(pattern) for pattern in rules.asked(name))
            answers[name] = sorted({overlap.index for overlaps in found for overlap in overlaps})
    own = {"stored": paths, "answers": list(answers.items()), "links": links}
    return stored.as_data() | own | {"prefix": rules.prefix}


def _suggested(paths: Sequence[str]) -> Iterator[str]:
    """List what a person is likely to type: each path, its extension and its folders."""
    for path in paths:
        yield path
        if extension := posixpath.splitext(path)[1]:
            yield from (f"*{extension}", posixpath.join(posixpath.dirname(path), f"*{extension}"))
        for folder in _folders(path):
            yield from (folder, f"{folder}/**")


def _folders(path: str) -> list[str]:
    return [path[:at] for at, character in enumerate(path) if at and character == "/"]


def _files(repository: Repository, deadline: Deadline) -> list[str]:
    if repository.common_dir is None or not os.path.isdir(repository.top):
        return []
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = git(repository.top, *listing, timeout=deadline.remaining())
    return [nfc(os.fsdecode(name)).removesuffix("/") for name in names.split(b"\0") if name]
