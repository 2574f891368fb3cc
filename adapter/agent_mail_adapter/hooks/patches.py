"""The files that a patch in the format of `apply_patch` changes."""

import re
from collections.abc import Iterator

_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to):(.*)")


def patched(patch: str) -> Iterator[tuple[str, bool]]:
    """Each path as it is written, and whether the patch takes that name away."""
    updating = None
    for line in patch.split("\n"):
        # In an update a leading space marks context; elsewhere Codex trims a header.
        header = None if updating and line.startswith(" ") else _HEADER.fullmatch(line.strip())
        if not header:
            continue
        action, path = header[1], header[2].strip()
        if action == "Move to" and updating:
            yield updating, True
        else:
            updating = path if action == "Update File" else None
        yield path, action == "Delete File"
