"""Installing and removing the git guard. It writes only inside the repository's git folder.

Hooks often find their helpers from their own name and place, so an existing one keeps both as far
as it can. In git's own hooks folder it moves to a twin folder at the same depth. Any other folder
may be tracked, global or shared, so it is left as it is and reached through a forwarding folder.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from agent_mail_adapter.admin import guard_scripts
from agent_mail_adapter.admin.grants import with_grant
from agent_mail_adapter.admin.plan import Options, Plan
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.models.request import Flag
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import installed_guard
from agent_mail_adapter.project.installed_guard import (
    BACKSTOPS,
    STAGES,
    WATCHER,
    installed_scripts,
    is_installed_script,
)
from agent_mail_adapter.project.repositories import checkouts
from agent_mail_adapter.state import bindings, pauses
from agent_mail_adapter.state.repository import Repository

_KEPT = "hooks.ama-kept"
_TAKEN_OVER = (*STAGES, WATCHER, *BACKSTOPS)


class GuardInstallOptions(Options):
    prepush: Flag = Field(False, description="Check pushes as well as commits.")


def _write(path: Path, script: str) -> None:
    """Replace a script, keeping the lines that the user appended."""
    draft = path.with_name(f"{path.name}.ama-new")
    draft.write_bytes(os.fsencode(script + installed_guard.added_lines(path)))
    draft.chmod(0o755)
    os.replace(draft, path)


class _HookFolders:
    """The hooks of one git folder, which all worktrees of a repository share."""

    def __init__(self, local: LocalContext, worktrees: list[Repository]) -> None:
        self.local, self.checkout = local, worktrees[0]
        self.own, self.kept, self.forwarder, self.record = (
            Path(self.checkout.common_dir or "", name)
            for name in ("hooks", _KEPT, installed_guard.FORWARDING_FOLDER, installed_guard.RECORD)
        )
        self.setting = guard_scripts.Setting(self.checkout, self.forwarder, local.call.deadline)
        self.worktrees = worktrees
        self.uses_lefthook = any(installed_guard.uses_lefthook(each.top) for each in worktrees)
        self.in_place = not (
            self.setting.is_on()
            or installed_guard.settings(self.checkout.top)
            or self.own.is_symlink()
            or any(installed_guard.uses_husky(each.top) for each in worktrees)
        )

    def installed(self) -> list[Path]:
        """List all scripts that an installation wrote, forwarders included."""
        paths = [*self.own.glob("*"), *self.forwarder.glob("*")]
        return sorted(filter(is_installed_script, paths))

    def foreign(self) -> list[Path]:
        """List what others have put in the forwarding folder."""
        return [
            path
            for path in sorted(self.forwarder.glob("*"))
            if path.name not in guard_scripts.FILES
            and not is_installed_script(path)
            and not installed_guard.is_moved_aside(path)
        ]

    def users_folder(self) -> Path:
        before = self.setting.replaced()
        return (
            Path(self.checkout.top, before)
            if before
            else installed_guard.users_folder(self.checkout)
        )

    def refuse_to_lose(self, paths: list[Path]) -> None:
        """Refuse if there are such files, whose lines by the user would no longer run."""
        if paths:
            folder = self.users_folder() if paths[0].parent == self.forwarder else self.kept
            raise refused(
                "hook_edited",
                f"Lines of yours in {listed(map(str, paths))} would no longer run, so nothing was "
                f"changed; move them to a hook of the same name in {folder}, and delete the file.",
            )

    def move(self, hook: Path, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        there = folder / hook.name
        if self.is_link_back(there) or installed_guard.is_lefthooks(there):
            there.unlink()
        elif os.path.lexists(there):  # It was replaced by the one that is kept now.
            os.rename(there, f"{there}.{self.local.call.id}")
        shutil.move(hook, there)

    def is_link_back(self, path: Path) -> bool:
        """Tell whether a file is the link by which a kept hook finds its old neighbour."""
        return path.is_symlink() and path.readlink() == Path("..", self.own.name, path.name)

    def keeps_users(self, hook: str) -> bool:
        return (self.kept / hook).exists() and not self.is_link_back(self.kept / hook)

    def reclaim(self) -> None:
        """Put back the scripts that lefthook moved aside, as `reclaim` in the scripts does."""
        for path in filter(
            installed_guard.is_moved_aside, [*self.own.glob("*"), *self.forwarder.glob("*")]
        ):
            self.move(path, self.kept if path.parent == self.own else self.users_folder())
            os.rename(f"{path}.old", path)

    def in_the_way(self, hooks: list[str]) -> list[Path]:
        """List the user's files to move. Lefthook fails where it cannot rename to NAME.old."""
        paths = [
            self.own / hook for hook in hooks if not installed_guard.guard_script(self.own, hook)
        ]
        paths += [self.own / f"{hook}.old" for hook in hooks if self.uses_lefthook]
        return [p for p in paths if os.path.lexists(p) and not is_installed_script(p)]

    def with_lefthook_hooks(self, hooks: list[str]) -> list[str]:
        return [*hooks, WATCHER, *BACKSTOPS] if self.uses_lefthook else hooks

    def script(self, hook: str, guarded: list[str], next_folder: str) -> str:
        if hook in guarded or (self.uses_lefthook and hook in BACKSTOPS):
            return guard_scripts.guarding(hook, next_folder, self.local.call.home)
        return guard_scripts.forwarding(hook, next_folder)

    def install_in_place(self, guarded: list[str]) -> None:
        self.own.mkdir(exist_ok=True)
        hooks = self.with_lefthook_hooks(guarded)
        for path in self.in_the_way(hooks):
            self.move(path, self.kept)
        for path in self.own.glob("*") if self.kept.exists() else ():
            taken = path.name in (*STAGES, *hooks) or is_installed_script(path)
            if not taken and path.suffix != ".sample":
                with suppress(FileExistsError):
                    (self.kept / path.name).symlink_to(Path("..", self.own.name, path.name))
        for hook in hooks:
            text = self.script(hook, guarded, f'"${{0%/*}}"/../{_KEPT}')
            _write(installed_guard.guard_script(self.own, hook) or self.own / hook, text)

    def install_forwarding(self, guarded: list[str]) -> None:
        self.forwarder.mkdir(exist_ok=True)
        folders = [self.users_folder(), *map(installed_guard.users_folder, self.worktrees)]
        hooks = {hook for folder in folders for hook in installed_guard.hooks_in(folder)}
        earlier = [path.name for path in self.installed() if path.parent == self.forwarder]
        hooks |= {*self.with_lefthook_hooks([*installed_guard.EVERYDAY_HOOKS]), *earlier}
        for hook in hooks - {path.name for path in self.foreign()}:
            _write(self.forwarder / hook, self.script(hook, guarded, guard_scripts.USERS_FOLDER))
        self.setting.switch_on()

    def plan_install(self, guarded: list[str]) -> list[str]:
        hooks = self.with_lefthook_hooks(guarded)
        blocking = [] if self.in_place else [path for path in self.foreign() if path.name in hooks]
        self.refuse_to_lose([*filter(installed_guard.is_altered, self.installed()), *blocking])
        if not self.in_place:
            return [
                f"write hooks in {self.forwarder} that also run those in {self.users_folder()}.",
                f"point git at {self.forwarder}, in this repository's configuration.",
            ]
        return [f"write {self.own / hook}." for hook in hooks] + [
            f"move the existing {path.name} to {self.kept}, and go on running it."
            for path in self.in_the_way(hooks)
            if path.name in hooks
        ]

    def install(self, guarded: list[str]) -> None:
        self.reclaim()
        (self.install_in_place if self.in_place else self.install_forwarding)(guarded)
        self.record.write_text("".join(f"{hook}\n" for hook in guarded), encoding="ascii")

    def plan_removal(self) -> list[str]:
        edited = [
            p
            for p in self.installed()
            if installed_guard.is_altered(p) or installed_guard.added_lines(p).strip()
        ]
        self.refuse_to_lose(edited + (self.foreign() if self.setting.is_on() else []))
        ours = [*installed_scripts(self.checkout), *filter(Path.exists, [self.record])]
        touches = [f"delete {path}." for path in ours]
        touches += [f"put back your {hook}." for hook in _TAKEN_OVER if self.keeps_users(hook)]
        if self.setting.is_on():
            touches.append(f"point git back at {self.users_folder()}.")
        return touches

    def remove(self) -> None:
        self.reclaim()
        self.setting.switch_off()
        for script in self.installed():
            script.unlink()
        self.record.unlink(missing_ok=True)
        for path in self.kept.glob("*"):
            taken = path.name.removesuffix(".old") in _TAKEN_OVER
            if self.is_link_back(path):
                path.unlink()
            elif taken and not os.path.lexists(self.own / path.name):
                os.rename(path, self.own / path.name)
        for folder in (self.forwarder, self.kept):
            with suppress(OSError):
                folder.rmdir()
            if folder.exists():
                self.local.call.observed.append(f"{folder} is left, as it holds hooks of yours.")


def _hooks_of(local: LocalContext) -> list[_HookFolders]:
    """List the repository's hooks, and those of each submodule."""
    if local.repository.common_dir is None:
        raise refused("not_a_repository", f"{local.repository.top} is not a git repository.")
    sharing: dict[str | None, list[Repository]] = {}
    for checkout in checkouts(local.repository):
        sharing.setdefault(checkout.common_dir, []).append(checkout)
    return [_HookFolders(local, worktrees) for worktrees in sharing.values()]


def plan_install(local: LocalContext, options: GuardInstallOptions) -> Plan:
    places = _hooks_of(local)
    before = {
        *installed_guard.installed_hooks(local.repository),
        *installed_guard.guarded_hooks(local.repository.top),
    }
    hooks = list(STAGES)[: 1 + (options.prepush or "pre-push" in before)]

    def guarded_in(place: _HookFolders) -> list[str]:
        wanted = {*hooks, *installed_guard.installed_hooks(place.checkout)}
        return [hook for hook in STAGES if hook in wanted]

    wanted = [(place, guarded_in(place)) for place in places]

    def run() -> Verdict:
        for place, guarded in wanted:
            place.install(guarded)
        if (check := installed_guard.guard_check(local.repository)).result != "passed":
            return degraded(
                "guard_not_run", f"{check.detail} {check.remedy}", checks=[check.shown()]
            )
        stages = " and ".join(STAGES[hook] for hook in hooks)
        where = "worktree and submodule" if places[1:] else "worktree"
        paused = pauses.note(local.call.home, local.repository.identity)
        return ok(
            f"The guard checks each {stages}, in every {where}.{paused}", checks=[check.shown()]
        )

    return Plan([touch for place, guarded in wanted for touch in place.plan_install(guarded)], run)


def plan_uninstall(local: LocalContext, options: Options) -> Plan:
    # A submodule that is a project of its own keeps its guard.
    first, *others = _hooks_of(local)
    places = [first, *(p for p in others if not bindings.find(local.bindings, p.checkout))]
    touches = [touch for place in places for touch in place.plan_removal()]

    def run() -> Verdict:
        for place in places:
            place.remove()
        check = installed_guard.guard_check(local.repository)
        if installed_guard.guarded_hooks(local.repository.top) or check.result != "passed":
            summary = "The guard still runs; remove it from .pre-commit-config.yaml too."
            return degraded("guard_still_run", summary, checks=[check.shown()])
        if not touches:
            return ok("The guard was not installed.", code="not_installed", checks=[check.shown()])
        return ok("The guard is removed.", checks=[check.shown()])

    return Plan(touches or ["change nothing, as the guard is not installed."], run)


INSTALL = with_grant(
    "guard-install",
    GuardInstallOptions,
    plan_install,
    "Install the git guard, keeping the hooks that are there.",
    "--prepush",
)
"""The operation and its grant. They are declared here, as set-up runs the first too."""
