"""Taking a set-up back. The user's settings keep what another repository's set-up needs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from pydantic import Field, model_validator

from agent_mail_adapter.admin import grants
from agent_mail_adapter.admin.plan import Plan, bound_sites
from agent_mail_adapter.admin.rebind import UnbindTerms, forget
from agent_mail_adapter.admin.setup import closing, server, undo_all
from agent_mail_adapter.admin.setup.changes import Changes, afresh
from agent_mail_adapter.admin.setup.terms import ClientTerms, in_order, titles
from agent_mail_adapter.cli import resident
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict, degraded, ok
from agent_mail_adapter.models.request import FieldsDisagree, Flag
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project.installed_guard import installed_scripts
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.repository import same_folder
from agent_mail_adapter.state.setups import Setup


class UndoTerms(ClientTerms, UnbindTerms):
    undo: Flag = Field(False, description="Take the set-up back.")
    all: Flag = Field(False, description="Every repository, guard, process and download.")

    @model_validator(mode="after")
    def _only_undo(self) -> Self:
        if not self.undo:
            raise FieldsDisagree("setup needs a grant only with $undo")
        return self

    def site(self, call: Call) -> Site:
        return undo_all.site_for(call, self.project) if self.all else super().site(call)

    def question(self, site: Site) -> str:
        return "Undo every set-up?" if self.all else f"Undo the set-up of {site.binding.checkout}?"

    def reach(self, site: Site) -> Sequence[Site]:
        return [site, *(bound_sites(site.call) if self.all else ())]


class UndoRequest(grants.Granted, UndoTerms):
    pass


def setup_of(chosen: Sequence[Setup], repository: str) -> Setup | None:
    return next((each for each in chosen if same_folder(each.repository, repository)), None)


class _Undoing:
    """Making one changes nothing."""

    def __init__(self, site: Site, terms: UndoTerms) -> None:
        self.site, home, binding = site, site.call.home, site.binding
        chosen = setups.load(home)
        self.setup = setup_of(chosen, binding.repository) or Setup(binding.repository, ())
        self.others = [each for each in chosen if each != self.setup]
        self.changes = Changes(home, site.call.deadline)
        needed = {c for each in self.others for c in each.clients}
        # Entries that no set-up needs are left from a list of set-ups that was lost.
        known = in_order({*self.setup.clients, *(self.changes.record.programs.keys() - needed)})
        self.clients = [client for client in known if client in (terms.clients or known)]
        self.shared = [client for client in self.clients if client in needed]
        for client in self.clients:
            if client not in needed:
                self.changes.uninstall(client)
        # A client whose file must be mended stays, so that this can be run again.
        self.ended = [client for client in self.clients if client not in self.changes.unusable]
        self.staying = [client for client in self.setup.clients if client not in self.ended]
        self.has_guard = os.path.isdir(terms.project) and bool(installed_scripts(site.repository))
        self.is_last = self.setup.made_binding and not self.staying
        self.unbinds = self.is_last and not self.has_guard
        is_shared = any(b != binding and b.token_file == binding.token_file for b in site.bindings)
        is_kept = self.unbinds and not is_shared and server.is_kept_token(home, binding.token_file)
        self.token_file = binding.token_file if is_kept else None
        is_needed = self.staying or any(other.resident for other in self.others)
        self.stops_resident = self.setup.resident and not is_needed
        self.kept = site.kept_server()
        users = [each for each in site.bindings if self.kept and self.kept.serves(each)]
        self.stops_server = self.unbinds and users == [binding]

    def touches(self) -> list[str]:
        binding, touches = self.site.binding, list(self.changes.touches)
        if self.ended:
            touches.insert(
                0, f"turn protection off for {titles(self.ended)} in {binding.checkout}."
            )
        if self.unbinds:
            touches.append(f"forget that {binding.checkout} is bound to {binding.storage_root}.")
        if self.token_file:
            touches.append(f"delete the copy of the token in {self.token_file}.")
        if self.stops_resident:
            touches.append("stop the resident.")
        if self.kept and self.stops_server:
            touches.append(f"stop the server, and keep its data in {self.kept.directory}.")
        return touches

    def run(self) -> Verdict:
        call, checkout = self.site.call, self.site.binding.checkout
        if not self.setup.clients:  # A list of set-ups that was lost has left its mark.
            with suppress(OSError):
                os.remove(setups.mark_of(call.home, self.setup.repository))
        if not self.clients:
            return ok(f"{checkout} has no such set-up.", code="not_set_up")
        self.changes.save()
        rest = [self.setup._replace(clients=self.staying)] if self.staying else []
        setups.store(call.home, [*self.others, *rest])
        if self.unbinds:
            forget(self.site)
        if self.token_file and os.path.exists(self.token_file):
            os.remove(self.token_file)
        if self.stops_resident:
            call.observed.append(resident.end(call.home).summary)
        if self.kept and self.stops_server:
            self.kept.stop(call.deadline)
        elif self.kept and not self.staying:
            call.observed.append(
                "The server goes on running for what is still bound to it; `ama-admin setup --undo "
                "--all` takes everything back."
            )
        if self.shared:
            users = listed(s.repository for s in self.others if {*s.clients} & {*self.shared})
            call.observed.append(f"The settings of {titles(self.shared)} stay, for {users}.")
        if self.is_last and self.has_guard:
            call.observed.append(
                "The git guard stays, and with it the binding; `ama-admin guard-uninstall` and "
                "`ama-admin unbind` remove them."
            )
        checks = closing.left_alone(self.changes) or None
        if self.changes.unusable:
            summary = f"The set-up of {titles(self.changes.unusable)} stays, as a file was left."
            return degraded("settings_left", summary, checks=checks)
        return ok(f"{checkout} is no longer set up for {titles(self.ended)}.", checks=checks)


def plan_undo(site: Site, terms: UndoTerms) -> Plan:
    if terms.all:
        return undo_all.plan(site)

    def run() -> Verdict:
        with turn(site.call.home, setups.FILE, site.call.deadline):
            return afresh(lambda: _Undoing(site, terms).run())

    return Plan(_Undoing(site, terms).touches() or ["change nothing."], run)
