"""Installing and removing the git guard. It writes only inside the repository's git folder.

Hooks often find their helpers from their own name and place, so an existing one keeps both as far
as it can. In git's own hooks folder it moves to a twin folder at the same depth. Any other folder
may be tracked, global or shared, so it is left as it is and reached through a forwarding folder.
"""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from agent_mail_adapter.admin import hook_scripts
from agent_mail_adapter.admin.plan import Plan, Terms
from agent_mail_adapter.guard import state
from agent_mail_adapter.model.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.model.request import Flag
from agent_mail_adapter.model.wording import listed
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.state.repository import git, same_folder

_KEPT = "hooks.ama-kept"
_RECORD = "forwarding.json"
_SETTING = "core.hooksPath"
# Forwarded even if absent today. Others slow git down or change it just by existing.
_EVERYDAY_HOOKS = (
    "applypatch-msg",
    "pre-applypatch",
    "post-applypatch",
    "pre-commit",
    "pre-merge-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "pre-rebase",
    "post-checkout",
    "post-merge",
    "pre-push",
    "post-rewrite",
    "pre-auto-gc",
    "sendemail-validate",
)


class GuardInstallTerms(Terms):
    prepush: Flag = Field(False, description="Check pushes as well as commits.")


def _write(path: Path, script: str) -> None:
    draft = path.with_name(f"{path.name}.ama-new")
    draft.write_bytes(os.fsencode(script + state.added_lines(path)))
    draft.chmod(0o755)
    os.replace(draft, path)


class _Hooks:
    def __init__(self, call: Call) -> None:
        if call.repository.common_dir is None:
            raise refused("not_a_repository", f"{call.repository.top} is not a git repository.")
        self.call = call
        self.top = call.repository.top
        self.own, self.kept, self.forwarder = (
            Path(call.repository.common_dir, name)
            for name in ("hooks", _KEPT, state.FORWARDING_FOLDER)
        )

    def config(self, *arguments: str) -> str:
        output = git(self.top, "config", *arguments, timeout=self.call.deadline.remaining())
        return os.fsdecode(output).removesuffix("\n")

    def setting(self, *options: str) -> str:
        return self.config(*options, "--default=", "--get", _SETTING)

    def is_forwarding(self) -> bool:
        return same_folder(self.setting("--local"), str(self.forwarder))

    def record(self) -> dict[str, str]:
        """The folder to forward to, and the repository's own setting before the guard."""
        if not self.is_forwarding():
            folder = self.setting("--type=path") or str(self.own)
            return {"folder": folder, "local": self.setting("--local")}
        try:
            stored = json.loads((self.forwarder / _RECORD).read_bytes())
            return {"folder": stored["folder"], "local": stored["local"]}
        except (OSError, ValueError, KeyError, TypeError):
            raise refused(
                "damaged_state",
                f"{self.forwarder / _RECORD} is gone or damaged; set or unset {_SETTING} by hand.",
            ) from None

    def scripts(self) -> list[Path]:
        """All that an installation wrote, forwarders included."""
        names = [hook + suffix for hook in state.STAGES for suffix in ("", ".legacy")]
        paths = [*(self.own / name for name in names), *sorted(self.forwarder.glob("*"))]
        return list(filter(state.is_installed_script, paths))

    def foreign(self) -> list[Path]:
        """What others have put in the forwarding folder."""
        paths = sorted(self.forwarder.glob("*"))
        return [p for p in paths if p.name != _RECORD and not state.is_installed_script(p)]

    def refuse_to_lose(self, paths: list[Path]) -> None:
        if paths:
            folder = self.record()["folder"] if paths[0].parent == self.forwarder else self.kept
            raise refused(
                "hook_edited",
                f"Lines of yours in {listed(map(str, paths))} would no longer run, so nothing was "
                f"changed; move them to a hook of the same name in {folder}, and delete the file.",
            )

    def keep(self, hook: str) -> None:
        self.kept.mkdir(exist_ok=True)
        if os.path.lexists(self.kept / hook):  # It was replaced by the one that is kept now.
            os.rename(self.kept / hook, self.kept / f"{hook}.{self.call.id}")
        os.rename(self.own / hook, self.kept / hook)
        for name in set(os.listdir(self.own)) - set(state.STAGES):
            if not name.endswith(".sample") and not state.is_guard(self.own / name):
                with suppress(FileExistsError):
                    (self.kept / name).symlink_to(Path("..", self.own.name, name))

    def install_in_place(self, hooks: list[str]) -> None:
        self.own.mkdir(exist_ok=True)
        for hook in hooks:
            script = state.guard_script(self.own, hook)
            if not script and os.path.lexists(self.own / hook):
                self.keep(hook)
            text = hook_scripts.guarding(hook, f'"${{0%/*}}"/../{_KEPT}', self.call.home)
            _write(script or self.own / hook, text)

    def install_forwarding(self, hooks: list[str], record: dict[str, str]) -> None:
        self.forwarder.mkdir(exist_ok=True)
        (self.forwarder / _RECORD).write_text(json.dumps(record), encoding="ascii")
        foreign = self.foreign()
        # A relative folder stays relative: git runs hooks at the top of each worktree.
        folder, present = shlex.quote(record["folder"]), Path(self.top, record["folder"]).glob("*")
        for hook in {*_EVERYDAY_HOOKS, *(p.name for p in present if p.is_file() and not p.suffix)}:
            if hook in hooks:
                _write(self.forwarder / hook, hook_scripts.guarding(hook, folder, self.call.home))
            elif self.forwarder / hook not in foreign:
                _write(self.forwarder / hook, hook_scripts.forwarding(hook, folder))
        self.config("--local", "--replace-all", _SETTING, str(self.forwarder))

    def remove(self) -> None:
        if self.is_forwarding():
            before = self.record()["local"]
            self.config("--local", *((_SETTING, before) if before else ("--unset", _SETTING)))
        for path in self.forwarder.glob("*"):
            if path.name == _RECORD or state.is_installed_script(path):
                path.unlink()
        for script in state.installed_scripts(self.call.repository):
            script.unlink()
        for path in self.kept.glob("*"):
            if path.is_symlink() and path.readlink() == Path("..", self.own.name, path.name):
                path.unlink()
            elif path.name in state.STAGES and not os.path.lexists(self.own / path.name):
                os.rename(path, self.own / path.name)
        for folder in (self.forwarder, self.kept):
            with suppress(OSError):
                folder.rmdir()
            if folder.exists():
                self.call.observed.append(f"{folder} is left, as it holds hooks of yours.")


def plan_install(call: Call, terms: GuardInstallTerms) -> Plan:
    place, installed = _Hooks(call), state.installed_scripts(call.repository)
    prepush = terms.prepush or any(script.stem == "pre-push" for script in installed)
    hooks = list(state.STAGES)[: 1 + prepush]
    in_place = not place.setting() and not place.own.is_symlink()
    record = place.record()
    in_the_way = [] if in_place else [path for path in place.foreign() if path.name in hooks]
    place.refuse_to_lose([*filter(state.is_altered, place.scripts()), *in_the_way])
    if in_place:
        touches = [f"write {place.own / hook}." for hook in hooks]
        touches += [
            f"move the existing {hook} to {place.kept}, and go on running it."
            for hook in hooks
            if os.path.lexists(place.own / hook) and not state.guard_script(place.own, hook)
        ]
    else:
        touches = [
            f"write hooks in {place.forwarder} that also run those in {record['folder']}.",
            f"set this repository's {_SETTING} to {place.forwarder}.",
        ]

    def run() -> Verdict:
        if in_place:
            place.install_in_place(hooks)
        else:
            place.install_forwarding(hooks, record)
        for top in filter(os.path.isdir, call.repository.worktrees()):
            stages, faults = state.guarded_stages(top)
            if faults or any(state.STAGES[hook] not in stages for hook in hooks):
                cause = " ".join(faults) or f"It takes its hooks from {state.hooks_folder(top)}."
                return degraded("guard_not_run", f"Git would not run the guard in {top}. {cause}")
        if (check := state.guard_check(call.repository)).result != "passed":
            return degraded("guard_not_run", check.detail, checks=[check])
        return ok(
            f"The guard checks each {' and '.join(state.guarded_stages(place.top)[0])}, in every "
            "worktree.",
            checks=[check],
        )

    return Plan(touches, run)


def plan_uninstall(call: Call, terms: Terms) -> Plan:
    place, scripts = _Hooks(call), state.installed_scripts(call.repository)
    edited = [p for p in place.scripts() if state.is_altered(p) or state.added_lines(p).strip()]
    place.refuse_to_lose(edited + (place.foreign() if place.is_forwarding() else []))
    touches = [f"delete {script}." for script in scripts]
    touches += [f"put back your {hook}." for hook in state.STAGES if (place.kept / hook).exists()]
    if place.is_forwarding():
        before = place.record()["local"] or "nothing"
        touches.append(f"set this repository's {_SETTING} back to {before}.")

    def run() -> Verdict:
        place.remove()
        check = state.guard_check(call.repository)
        if state.guarded_stages(place.top)[0] or check.result != "passed":
            summary = "The guard still runs; remove it from .pre-commit-config.yaml too."
            return degraded("guard_still_run", summary, checks=[check])
        if not touches:
            return ok("The guard was not installed.", code="not_installed", checks=[check])
        return ok("The guard is removed.", checks=[check])

    return Plan(touches or ["change nothing, as the guard is not installed."], run)
