"""Taking one set-up back, or all. The user's settings keep what another set-up needs."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from agent_mail_adapter.admin import grants
from agent_mail_adapter.admin.guard import plan_uninstall
from agent_mail_adapter.admin.plan import Options, Plan, all_local_contexts
from agent_mail_adapter.admin.rebind import UnbindOptions, forget, forgetting
from agent_mail_adapter.admin.setup import report, server
from agent_mail_adapter.admin.setup.changes import Changes, afresh
from agent_mail_adapter.admin.setup.clients import ClientOptions, in_order, titles
from agent_mail_adapter.cli import resident
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.kept_server import KeptServer
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, ok
from agent_mail_adapter.models.request import FieldsDisagree, Flag
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project.installed_guard import installed_scripts
from agent_mail_adapter.sandbox import environment
from agent_mail_adapter.state import bindings, setups
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.process_table import runs_from
from agent_mail_adapter.state.repository import Repository, same_folder
from agent_mail_adapter.state.setups import Setup


class UndoOptions(ClientOptions, UnbindOptions):
    undo: Flag = Field(False, description="Take the set-up back.")
    all: Flag = Field(False, description="Every repository, guard, process and download.")

    @model_validator(mode="after")
    def _only_undo(self) -> Self:
        if not self.undo:
            raise FieldsDisagree("setup needs a grant only with $undo")
        return self

    def local(self, call: Call) -> LocalContext:
        """With `all`, take the project's root, or any bound one, or else the kept server's."""
        if not self.all:
            return super().local(call)
        bound, home = bindings.load(call.home), call.home
        unbound = Binding(home, home, home, str(KeptServer(home).storage_root), "mcp")
        binding = bindings.find(bound, Repository(self.project)) or next(iter(bound), unbound)
        return LocalContext(call, Repository(binding.checkout), binding, bound)

    def question(self, local: LocalContext) -> str:
        return "Undo every set-up?" if self.all else f"Undo the set-up of {local.binding.checkout}?"

    def reach(self, local: LocalContext) -> Sequence[LocalContext]:
        return [local, *(all_local_contexts(local.call) if self.all else ())]


class UndoRequest(grants.UsesGrant, UndoOptions):
    pass


def setup_of(chosen: Sequence[Setup], repository: str) -> Setup | None:
    return next((each for each in chosen if same_folder(each.repository, repository)), None)


@dataclass
class _Removal:
    """What an undoing takes away, in that order. Only `run` changes anything."""

    call: Call
    protections: Sequence[str]
    """Where protection ends, in words."""
    changes: Changes
    remaining: Sequence[Setup]
    unbound: Sequence[LocalContext]
    stops_resident: bool
    stops_server: bool
    result: Verdict
    """What to answer if all of it went."""
    guards: Sequence[Plan] = ()
    downloads: Sequence[Path] = ()

    def _token_copies(self) -> list[str]:
        going = [local.binding for local in self.unbound]
        needed = {each.token_file for each in bindings.load(self.call.home) if each not in going}
        files = {each.token_file for each in going} - needed
        return sorted(file for file in files if file and server.is_token_copy(self.call.home, file))

    def touches(self) -> list[str]:
        touches = [f"turn protection off {where}." for where in self.protections]
        touches += self.changes.touches
        touches += [touch for guard in self.guards for touch in guard.touches]
        touches += map(forgetting, self.unbound)
        touches += [f"delete the copy of the token in {file}." for file in self._token_copies()]
        if self.stops_resident:
            touches.append("stop the resident.")
        if self.stops_server:
            folder = KeptServer(self.call.home).directory
            touches.append(f"stop the server, and keep its data in {folder}.")
        return touches + [f"delete the download in {each}, if unused." for each in self.downloads]

    def run(self) -> Verdict:
        call = self.call
        self.changes.save()
        setups.store(call.home, self.remaining)
        # A guard that stays needs its binding and its server, or it would stop every commit.
        for guard in self.guards:
            if (removal := guard.run()).outcome.exit_status:
                return removal
        for local in self.unbound:
            forget(local)
        for file in self._token_copies():
            Path(file).unlink(missing_ok=True)
        if self.stops_resident and (ending := resident.end(call.home)).outcome.exit_status:
            self.result = ending
        if self.stops_server:
            KeptServer(call.home).stop(call.deadline)
        for download in self.downloads:
            if runs_from(str(download)):
                call.observed.append(f"{download} stays, as another server runs from it.")
            else:
                shutil.rmtree(download)
                Path(f"{download}.lock").unlink(missing_ok=True)
        return self.result


def _of_one(local: LocalContext, options: UndoOptions) -> _Removal:
    """Work out the undoing of one repository's set-up, for some clients or for all."""
    call, binding, chosen = local.call, local.binding, setups.load(local.call.home)
    setup = setup_of(chosen, binding.repository) or Setup(binding.repository, ())
    others = [each for each in chosen if each != setup]
    changes = Changes(call.home, call.deadline)
    needed = {client for each in others for client in each.clients}
    # Entries that no set-up needs are left from a list of set-ups that was lost.
    known = in_order({*setup.clients, *(changes.record.programs.keys() - needed)})
    clients = [client for client in known if client in (options.clients or known)]
    for client in clients:
        if client not in needed:
            changes.uninstall(client)
    # A client whose file must be mended stays, so that this can be run again.
    ended = [client for client in clients if client not in changes.unusable]
    staying = [client for client in setup.clients if client not in ended]
    is_last = setup.made_binding and not staying
    has_guard = os.path.isdir(options.project) and bool(installed_scripts(local.repository))
    unbinds, kept = is_last and not has_guard, local.kept_server()
    stops_server = bool(unbinds and kept and [*filter(kept.serves, local.bindings)] == [binding])

    notes = []
    if kept and not (staying or stops_server):
        notes.append(
            "The server goes on running for what is still bound to it; `ama-admin setup --undo "
            "--all` takes everything back."
        )
    if shared := [client for client in clients if client in needed]:
        users = listed(each.repository for each in others if {*each.clients} & {*shared})
        notes.append(f"The settings of {titles(shared)} stay, for {users}.")
    if is_last and has_guard:
        notes.append(
            "The git guard stays, and with it the binding; `ama-admin guard-uninstall` and "
            "`ama-admin unbind` remove them."
        )
    fields: Fields = {"checks": report.left_alone(changes) or None, "observed": notes}
    if not clients:
        result = ok(f"{binding.checkout} has no such set-up.", code="not_set_up")
    elif changes.unusable:
        summary = f"The set-up of {titles(changes.unusable)} stays, as a file was left."
        result = degraded("settings_left", summary, **fields)
    else:
        result = ok(f"{binding.checkout} is no longer set up for {titles(ended)}.", **fields)
    return _Removal(
        call,
        protections=[f"for {titles(ended)} in {binding.checkout}"] if ended else [],
        changes=changes,
        remaining=[*others, setup._replace(clients=staying)] if staying else others,
        unbound=[local] if unbinds else [],
        stops_resident=setup.resident and not (staying or any(each.resident for each in others)),
        stops_server=stops_server,
        result=result,
    )


def _of_all(call: Call) -> _Removal:
    """Work out the undoing of all that set-up did for this state folder."""
    kept, contexts, changes = (
        KeptServer(call.home),
        all_local_contexts(call),
        Changes(call.home, call.deadline),
    )
    for client in list(changes.record.programs):
        changes.uninstall(client)
    roots = {local.binding.storage_root for local in contexts}
    roots |= {str(kept.storage_root)} if kept.storage_root.exists() else set()
    mail = f", and the mail in {listed(sorted(roots), 10)}" if roots else ""
    stays = f"What stays: the journal and the saved copies in {call.home}{mail}."
    checks = report.left_alone(changes) or None
    result = ok(f"Nothing is set up any more. {stays}", checks=checks)
    if changes.unusable:
        summary = f"A client's file was left, so call again once it is mended. {stays}"
        result = degraded("settings_left", summary, checks=checks)
    downloads = environment.downloads().glob(f"{environment.FORK.name}-*")
    return _Removal(
        call,
        protections=[f"in {each.repository}" for each in setups.load(call.home)],
        changes=changes,
        remaining=[],
        guards=[
            plan_uninstall(local, Options(project=local.binding.checkout))
            for local in contexts
            if os.path.isdir(local.binding.checkout) and installed_scripts(local.repository)
        ],
        unbound=contexts,
        stops_resident=resident.is_there(call.home),
        stops_server=bool(kept.url()) or kept.is_ready(),
        downloads=sorted(filter(Path.is_dir, downloads)),
        result=result,
    )


def plan_undo(local: LocalContext, options: UndoOptions) -> Plan:
    home = local.call.home

    def removal() -> _Removal:
        return _of_all(local.call) if options.all else _of_one(local, options)

    def run() -> Verdict:
        with turn(home, setups.FILE, local.call.deadline):
            # A list of set-ups that was lost has left its marks.
            for each in local.bindings if options.all else [local.binding]:
                if not setup_of(setups.load(home), each.repository):
                    with suppress(OSError):
                        os.remove(setups.mark_of(home, each.repository))
            return afresh(lambda: removal().run())

    return Plan(removal().touches() or ["change nothing."], run)
