"""Whether git would really run the guard in a checkout."""

import os
import re
import shlex
import shutil
import zlib
from pathlib import Path

from agent_mail_adapter.model.receipt import Check
from agent_mail_adapter.model.wording import printable
from agent_mail_adapter.state.repository import Repository, git

MARK = "# Installed by `ama-admin guard-install`; remove it with `ama-admin guard-uninstall`."
_END = "# Lines of your own may follow. Checksum of those above: "
STAGES = {"pre-commit": "commit", "pre-push": "push"}
FORWARDING_FOLDER = "ama-hooks"
"""In the git folder. It stands in for a hooks folder that the guard may not write to."""
GIT_SECONDS = 10.0
_FRAMEWORK_MARK = "hook-impl"
_FRAMEWORK_IDS = {"pre-commit": "ama-guard", "pre-push": "ama-guard-push"}
_REINSTALL = "Run `ama-admin guard-install`."


def hooks_folder(top: str) -> Path:
    """Where git looks for hooks in this worktree."""
    found = git(top, "rev-parse", "--git-path", "hooks", timeout=GIT_SECONDS)
    return Path(top, os.fsdecode(found).rstrip("\n"))


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


def is_installed_script(path: Path) -> bool:
    text = _text(path)
    return MARK in text or _END in text


def sealed(script: str) -> str:
    """With a last line that tells the guard's own text from a user's."""
    return f"{script}{_END}{zlib.crc32(os.fsencode(script)):08x}\n"


def is_altered(path: Path) -> bool:
    """Whether this is an installed script whose own lines were edited."""
    text = _text(path)
    return is_installed_script(path) and not text.startswith(sealed(text.partition(_END)[0]))


def added_lines(path: Path) -> str:
    """What a user appended to an installed script."""
    return _text(path).partition(_END)[2].partition("\n")[2]


def is_guard(path: Path) -> bool:
    return is_installed_script(path) and "run_guard" in _text(path)


def guard_script(folder: Path, hook: str) -> Path | None:
    """The guard's script for a hook. `pre-commit install` renames it, and goes on running it."""
    path, renamed = folder / hook, folder / f"{hook}.legacy"
    if is_guard(path):
        return path
    return renamed if _FRAMEWORK_MARK in _text(path) and is_guard(renamed) else None


def installed_scripts(repository: Repository) -> list[Path]:
    """All of the guard's scripts, whether or not git runs them."""
    if repository.common_dir is None:
        return []
    folders = [Path(repository.common_dir, name) for name in ("hooks", FORWARDING_FOLDER)]
    names = [hook + suffix for hook in STAGES for suffix in ("", ".legacy")]
    return [folder / name for folder in folders for name in names if is_guard(folder / name)]


def _by_framework(top: str, folder: Path, hook: str) -> bool:
    configuration = _text(Path(top, ".pre-commit-config.yaml"))
    entry = rf"""^[^#\n]*\bid:\s*["']?{_FRAMEWORK_IDS[hook]}(?![\w-])"""
    return _FRAMEWORK_MARK in _text(folder / hook) and bool(re.search(entry, configuration, re.M))


def _fault(entry: Path, script: Path | None) -> str | None:
    for path in filter(None, (entry, script)):
        if not os.access(path, os.X_OK):
            return f"{path} is not executable, so git skips it."
    if is_altered(script or entry):
        return f"{script or entry} was edited, so it may stop nothing; move it away first."
    if script and (line := re.search("^python=(.+)$", _text(script), re.M)):
        python = shlex.split(line[1])[0]
        if not os.access(python, os.X_OK) and not shutil.which("ama"):
            return f"{script} needs {python}, which is gone, so it stops every commit."
    return None


def guarded_stages(top: str) -> tuple[list[str], list[str]]:
    """The stages at which the guard runs in this worktree, and the faults of its hooks."""
    folder, stages, faults = hooks_folder(top), [], []
    for hook, stage in STAGES.items():
        script = guard_script(folder, hook)
        if script or is_altered(folder / hook) or _by_framework(top, folder, hook):
            if fault := _fault(folder / hook, script):
                faults.append(fault)
            else:
                stages.append(stage)
    return stages, faults


def guard_check(repository: Repository) -> Check:
    """Having no guard is no fault. Having one that git does not run is."""

    def failed(detail: str) -> Check:
        return Check(name="guard", result="failed", detail=printable(detail), remedy=_REINSTALL)

    if repository.common_dir is None:
        return Check(name="guard", result="passed", detail="Not installed: this is not in git.")
    stages, faults = guarded_stages(repository.top)
    if faults:
        return failed(" ".join(faults))
    for script in installed_scripts(repository):
        if STAGES[script.stem] not in stages:
            runs = hooks_folder(repository.top) / script.stem
            return failed(f"Installed as {script}, but git runs {runs} in its place.")
    detail = f"Checks each {' and '.join(stages)}." if stages else "Not installed."
    if stages and (setting := weakened_by()):
        detail += f" {setting} is set here, so it stops nothing."
    return Check(name="guard", result="passed", detail=detail)


def is_bypassed() -> bool:
    return os.environ.get("AGENT_MAIL_BYPASS", "").strip().lower() in ("1", "true", "yes")


def only_warns() -> bool:
    return os.environ.get("AGENT_MAIL_GUARD_MODE", "").strip().lower() == "warn"


def weakened_by() -> str | None:
    if is_bypassed():
        return "AGENT_MAIL_BYPASS"
    return "AGENT_MAIL_GUARD_MODE=warn" if only_warns() else None
