"""Finds out whether git would really run the guard in a checkout."""

import os
import re
import shlex
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.project.repositories import GIT_SECONDS, checkouts
from agent_mail_adapter.state.repository import Repository, git, same_folder

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

MARK = "# Installed by `ama-admin guard-install`; remove it with `ama-admin guard-uninstall`."
_END = "# Lines of your own may follow. Checksum of those above: "
LEFTHOOK_LINE = "call_lefthook run"
"""How the last line of a hook that lefthook wrote starts."""
STAGES = {"pre-commit": "commit", "pre-push": "push"}
WATCHER = "post-index-change"
"""Git runs it on the way to a commit. It takes the guard's place back from lefthook."""
BACKSTOPS = ("prepare-commit-msg", "commit-msg")
"""They check a commit that wrote no index. There are two, as lefthook may take either."""
FORWARDING_FOLDER = "ama-hooks"
"""In the git folder. It stands in for a hooks folder that the guard may not write to."""
RECORD = "ama-guarded"
"""In the git folder. It names the guarded hooks, so that one that was overwritten is missed."""
SETTING = "core.hooksPath"
EVERYDAY_HOOKS = (
    *STAGES,
    "applypatch-msg",
    "pre-applypatch",
    "post-applypatch",
    "pre-merge-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "pre-rebase",
    "post-checkout",
    "post-merge",
    "post-rewrite",
    "pre-auto-gc",
    "sendemail-validate",
)
"""Forwarded even if absent today. Others slow git down or change it just by existing."""
_RARE_HOOKS = (
    WATCHER,
    "reference-transaction",
    "pre-receive",
    "update",
    "proc-receive",
    "post-receive",
    "post-update",
    "push-to-checkout",
    "p4-changelist",
    "p4-prepare-changelist",
    "p4-post-changelist",
    "p4-pre-submit",
)
_FRAMEWORK_IDS = {"pre-commit": "ama-guard", "pre-push": "ama-guard-push"}
_REINSTALL = "Run `ama-admin guard-install`."


def text_of(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


def is_installed_script(path: Path) -> bool:
    text = text_of(path)
    return MARK in text or _END in text


def sealed(script: str) -> str:
    """Add a last line that tells the guard's own text from a user's."""
    return f"{script}{_END}{zlib.crc32(os.fsencode(script)):08x}\n"


def is_altered(path: Path) -> bool:
    """Tell whether this is an installed script whose own lines were edited."""
    text = text_of(path)
    return is_installed_script(path) and not text.startswith(sealed(text.partition(_END)[0]))


def added_lines(path: Path) -> str:
    """Give what a user appended to an installed script."""
    return text_of(path).partition(_END)[2].partition("\n")[2]


def is_guard(path: Path) -> bool:
    return is_installed_script(path) and "run_guard" in text_of(path)


def guard_script(folder: Path, hook: str) -> Path | None:
    """Find the guard's script for a hook. `pre-commit install` renames it, and still runs it."""
    path, renamed = folder / hook, folder / f"{hook}.legacy"
    if is_guard(path):
        return path
    return renamed if is_frameworks(path) and is_guard(renamed) else None


def is_frameworks(path: Path) -> bool:
    return "hook-impl" in text_of(path) and not is_installed_script(path)


def is_lefthooks(path: Path) -> bool:
    return f"\n{LEFTHOOK_LINE}" in text_of(path)


def is_moved_aside(path: Path) -> bool:
    """Tell whether lefthook has put its own hook here, and renamed the installed script."""
    return is_lefthooks(path) and is_installed_script(path.with_name(f"{path.name}.old"))


class Fault(NamedTuple):
    detail: str
    remedy: str = _REINSTALL


def hooks_folder(top: str) -> Path:
    """Find where git looks for hooks in this worktree."""
    found = git(top, "rev-parse", "--git-path", "hooks", timeout=GIT_SECONDS)
    return Path(top, os.fsdecode(found).rstrip("\n"))


def settings(top: str) -> list[tuple[str, str]]:
    """List the scope and value of each `core.hooksPath`. The last one counts."""
    output = git(top, "config", "--list", "--show-scope", "-z", timeout=GIT_SECONDS)
    words = os.fsdecode(output).split("\0")
    entries = zip(words[::2], (word.partition("\n") for word in words[1::2]), strict=False)
    return [(scope, value) for scope, (key, _, value) in entries if key == SETTING.lower()]


def is_forwarder(setting: str) -> bool:
    return os.path.basename(setting) == FORWARDING_FOLDER


def users_setting(top: str) -> str:
    """Give the `core.hooksPath` that would count without the guard."""
    return next((value for _, value in reversed(settings(top)) if not is_forwarder(value)), "")


def users_folder(checkout: Repository) -> Path:
    own = os.path.join(checkout.common_dir or "", "hooks")
    return Path(checkout.top, os.path.expanduser(users_setting(checkout.top)) or own)


def hooks_in(folder: Path) -> list[str]:
    return [hook for hook in (*EVERYDAY_HOOKS, *_RARE_HOOKS) if (folder / hook).is_file()]


def has_fixed_setting(top: str) -> bool:
    """Tell whether version 1 of the forwarding folder replaced the user's `core.hooksPath`."""
    query = ("config", "--local", "--default=", "--get", SETTING)
    return is_forwarder(os.fsdecode(git(top, *query, timeout=GIT_SECONDS)).rstrip("\n"))


def uses_husky(top: str) -> bool:
    return Path(top, ".husky").is_dir()


def uses_lefthook(top: str) -> bool:
    patterns = ("lefthook*.*", ".lefthook*.*", ".config/lefthook*.*")
    return any(path.is_file() for pattern in patterns for path in Path(top).glob(pattern))


def installed_scripts(repository: Repository) -> list[Path]:
    """List the guard's scripts, whether or not git runs them, and however they were renamed."""
    if repository.common_dir is None:
        return []
    folders = [Path(repository.common_dir, name) for name in ("hooks", FORWARDING_FOLDER)]
    paths = (path for folder in folders for hook in STAGES for path in folder.glob(f"{hook}*"))
    return sorted(path for path in paths if path.stem in STAGES and is_guard(path))


def installed_hooks(repository: Repository) -> list[str]:
    """List the hooks at which the guard was installed, even if it is gone from them."""
    names = text_of(Path(repository.common_dir or "", RECORD)).split()
    names += [script.stem for script in installed_scripts(repository)]
    return [hook for hook in STAGES if hook in names]


def _by_framework(top: str, folder: Path, hook: str) -> bool:
    configuration = text_of(Path(top, ".pre-commit-config.yaml"))
    entry = rf"""^[^#\n]*\bid:\s*["']?{_FRAMEWORK_IDS[hook]}(?![\w-])"""
    return is_frameworks(folder / hook) and bool(re.search(entry, configuration, re.M))


def _script_fault(entry: Path, script: Path | None) -> Fault | None:
    if is_altered(edited := script or entry):
        remedy = f"Move {edited} away, then run `ama-admin guard-install`."
        return Fault(f"{edited} was edited, so it may stop nothing.", remedy)
    for path in filter(None, (entry, script)):
        if not os.access(path, os.X_OK):
            remedy = f"Run `chmod +x {shlex.quote(str(path))}`."
            return Fault(f"{path} is not executable, so git skips it.", remedy)
    programs = re.findall("^(?:python|program)=(.+)$", text_of(script) if script else "", re.M)
    for word in programs[:2]:
        needed = shlex.split(word)[0]
        if not os.access(needed, os.X_OK) and not shutil.which("ama"):
            return Fault(f"{script} needs {needed}, which is gone, so it checks nothing.")
    return None


def guarded_hooks(top: str) -> dict[str, Fault | None]:
    """List the hooks that lead to the guard in this worktree, each with its fault."""
    folder, found = hooks_folder(top), {}
    for hook in STAGES:
        script = guard_script(folder, hook)
        if script or is_altered(folder / hook) or _by_framework(top, folder, hook):
            found[hook] = _script_fault(folder / hook, script)
    return found


def _not_run(checkout: Repository, hook: str) -> Fault:
    runs = hooks_folder(checkout.top) / hook
    detail = f"In {checkout.top} git runs {runs}, which is not the guard."
    for scope, _ in settings(checkout.top)[-1:]:
        if scope == "worktree":
            unset = f"git -C {shlex.quote(checkout.top)} config --worktree --unset {SETTING}"
            return Fault(detail, f"Run `{unset}`, then `ama-admin guard-install`.")
        if scope == "command":
            return Fault(detail, f"Take {SETTING} out of the GIT_CONFIG_* variables.")
    foreign = runs.exists() and not is_installed_script(runs)
    if is_forwarder(str(runs.parent)) and foreign and not is_moved_aside(runs):
        move = f"Move its lines to {users_folder(checkout) / hook} and delete it"
        return Fault(detail, f"{move}, then run `ama-admin guard-install`.")
    return Fault(detail)


def _coming_faults(checkout: Repository) -> Iterator[Fault]:
    """Yield what will stop the guard, or the user's hooks, although the guard runs today."""
    top, folder = checkout.top, hooks_folder(checkout.top)
    if has_fixed_setting(top):
        yield Fault(f"Every hook stops if {top} is moved, and the guard if {SETTING} is set.")
    elif same_folder(str(folder), os.path.join(checkout.common_dir or "", FORWARDING_FOLDER)):
        theirs = users_folder(checkout)
        for hook in hooks_in(theirs):
            if os.access(theirs / hook, os.X_OK) and not (folder / hook).exists():
                yield Fault(f"{theirs / hook} is newer than the guard, which does not run it.")
    elif uses_husky(top):
        yield Fault(f"Husky will switch the guard off in {top} when it is next installed.")
    if uses_lefthook(top) and not is_installed_script(folder / WATCHER):
        yield Fault(f"Lefthook will move the guard aside in {top} when its file changes.")


class GuardState(NamedTuple):
    result: Literal["passed", "failed"]
    detail: str
    remedy: str | None = None

    def shown(self) -> "typed.Check":
        return {
            "name": "guard",
            "result": self.result,
            "detail": self.detail,
            "remedy": self.remedy,
        }


def guard_check(repository: Repository) -> GuardState:
    """Check that git runs the guard in every checkout. Having no guard is no fault."""
    if repository.common_dir is None:
        return GuardState("passed", "Not installed: this is not in git.")
    installed = installed_hooks(repository)
    wanted = [hook for hook in STAGES if hook in {*installed, *guarded_hooks(repository.top)}]
    if not wanted:
        return GuardState("passed", "Not installed.")
    faults: list[Fault] = []
    for checkout in checkouts(repository):
        found = guarded_hooks(checkout.top)
        here = [found[hook] if hook in found else _not_run(checkout, hook) for hook in wanted]
        faults += list(filter(None, here)) or (_coming_faults(checkout) if installed else ())
    if faults := list(dict.fromkeys(faults))[:5]:
        detail = printable(" ".join(fault.detail for fault in faults))
        remedies = sorted(dict.fromkeys(fault.remedy for fault in faults), key=_REINSTALL.__eq__)
        remedy = printable(" ".join(remedies))
        return GuardState("failed", detail, remedy)
    detail = f"Checks each {' and '.join(STAGES[hook] for hook in wanted)}."
    if setting := weakened_by():
        detail += f" {setting} is set here, so it stops nothing."
    return GuardState("passed", detail)


def is_bypassed() -> bool:
    return os.environ.get("AGENT_MAIL_BYPASS", "").strip().lower() in ("1", "true", "yes")


def only_warns() -> bool:
    return os.environ.get("AGENT_MAIL_GUARD_MODE", "").strip().lower() == "warn"


def weakened_by() -> str | None:
    """Name the variable that keeps the guard from stopping anything, if one is set."""
    if is_bypassed():
        return "AGENT_MAIL_BYPASS"
    return "AGENT_MAIL_GUARD_MODE=warn" if only_warns() else None
