"""Telling the guard's scripts from those of users and hook managers."""

import os
import zlib
from pathlib import Path

MARK = "# Installed by `ama-admin guard-install`; remove it with `ama-admin guard-uninstall`."
_END = "# Lines of your own may follow. Checksum of those above: "
LEFTHOOK_LINE = "call_lefthook run"
"""How the last line of a hook that lefthook wrote starts."""


def text_of(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


def is_installed_script(path: Path) -> bool:
    text = text_of(path)
    return MARK in text or _END in text


def sealed(script: str) -> str:
    """With a last line that tells the guard's own text from a user's."""
    return f"{script}{_END}{zlib.crc32(os.fsencode(script)):08x}\n"


def is_altered(path: Path) -> bool:
    """Whether this is an installed script whose own lines were edited."""
    text = text_of(path)
    return is_installed_script(path) and not text.startswith(sealed(text.partition(_END)[0]))


def added_lines(path: Path) -> str:
    """What a user appended to an installed script."""
    return text_of(path).partition(_END)[2].partition("\n")[2]


def is_guard(path: Path) -> bool:
    return is_installed_script(path) and "run_guard" in text_of(path)


def guard_script(folder: Path, hook: str) -> Path | None:
    """The guard's script for a hook. `pre-commit install` renames it, and goes on running it."""
    path, renamed = folder / hook, folder / f"{hook}.legacy"
    if is_guard(path):
        return path
    return renamed if is_frameworks(path) and is_guard(renamed) else None


def is_frameworks(path: Path) -> bool:
    return "hook-impl" in text_of(path) and not is_installed_script(path)


def is_lefthooks(path: Path) -> bool:
    return f"\n{LEFTHOOK_LINE}" in text_of(path)


def is_moved_aside(path: Path) -> bool:
    """Whether lefthook has put its own hook here, and renamed the installed script."""
    return is_lefthooks(path) and is_installed_script(path.with_name(f"{path.name}.old"))
