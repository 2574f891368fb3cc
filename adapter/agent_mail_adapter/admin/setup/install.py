"""Setting a repository up: finding what is there, asking, writing, and then checking."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from agent_mail_adapter.admin import grants, terminal
from agent_mail_adapter.admin.plan import SET_OUT, WOULD, question_lines, told
from agent_mail_adapter.admin.setup import report, server, undo
from agent_mail_adapter.admin.setup.changes import Changes, afresh
from agent_mail_adapter.admin.setup.clients import ClientOptions, in_order, titles
from agent_mail_adapter.admin.setup.user_files import Overtaken, UserFile
from agent_mail_adapter.backends import access
from agent_mail_adapter.cli import resident
from agent_mail_adapter.cli.resident_link import WANTED
from agent_mail_adapter.coding_clients import CLIENTS, launcher
from agent_mail_adapter.coding_clients.parts import is_installed
from agent_mail_adapter.coding_clients.protection import meaning_of_claims
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import repository_at
from agent_mail_adapter.engine.run import validated
from agent_mail_adapter.models.clock import DEFAULT_TIMEOUT, Deadline
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.models.request import (
    AbsolutePath,
    FieldsDisagree,
    Flag,
    Option,
    Request,
    Seconds,
    TtlSeconds,
)
from agent_mail_adapter.patterns import windows
from agent_mail_adapter.project.clones import WhichLedger
from agent_mail_adapter.project.operations import BindRequest, bind_as_asked
from agent_mail_adapter.state import bindings, copies, setups
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.repository import same_folder
from agent_mail_adapter.state.setups import Setup

_OF_BIND = BindRequest.model_fields.keys() - Request.model_fields.keys()
_WAKING = (
    "have an idle agent take a turn, which spends tokens, when mail for it is urgent or asks for "
    "an acknowledgement, or somebody waits for its reservation"
)
_OF_A_SERVER = ("url", "am", "storage_root", "database", "token_env", "token_file", "ca_file")
_SWITCHES = ("claim_on_edit", "resident", "wake")
_EXCLUDED = {
    "url": ["am"],
    **{name: [f"no_{name}"] for name in _SWITCHES},
    "own_server": _OF_A_SERVER,
    "all": ["clients"],
    "undo": [*sorted(_OF_BIND), "own_server", *_SWITCHES, *(f"no_{name}" for name in _SWITCHES)],
}
"""For each option, those that do not go with it."""


class SetupRequest(grants.UsesGrant, BindRequest, ClientOptions):
    storage_root: Annotated[AbsolutePath | None, Option(metavar="DIR")] = Field(  # type: ignore[assignment]
        None, description="Agent Mail's storage root, where this host does not show it."
    )
    claim_on_edit: Annotated[TtlSeconds | None, Option(metavar="TTL", alone="30m")] = Field(
        None, description="Turn claims back on. A TTL may be given, and has no effect."
    )
    no_claim_on_edit: Flag = Field(
        False, description="Turn claims off, which lets two agents edit one file."
    )
    own_server: Flag = Field(False, description="Install a server, and keep it running.")
    resident: Flag = Field(
        False, description="Turn the resident, which makes hooks quick, back on."
    )
    no_resident: Flag = Field(False, description="Do without the resident.")
    wake: Flag = Field(False, description="Wake idle agents for urgent mail. It spends tokens.")
    no_wake: Flag = Field(False, description="Stop waking idle agents.")
    yes: Flag = Field(False, description="Go on without asking, if nothing is ambiguous.")
    undo: Flag = Field(False, description="Take the set-up back. Only this needs a grant.")
    all: Flag = Field(
        False, description="With --undo: every repository, guard, process and download."
    )
    timeout_seconds: Annotated[Seconds, Option("--timeout", "SECONDS")] = Field(
        600, description="Limit for the whole call; 10m, since it waits for your answers."
    )

    @model_validator(mode="after")
    def _one_backend(self) -> Self:
        if self.wake and windows.IS_HOST:
            raise FieldsDisagree("$wake does not work on Windows")
        if self.all and not self.undo:
            raise FieldsDisagree("$all goes only with $undo")
        for name, others in _EXCLUDED.items():
            for other in others:
                if getattr(self, name) and getattr(self, other):
                    raise FieldsDisagree(f"${name} does not go with ${other}")
        return self


def _program(recorded: Sequence[str] | None) -> list[str]:
    """Find this installation's `ama`. It keeps its spelling, as an approval is of the text."""
    words = launcher.own_program()
    is_same = recorded and recorded[1:] == words[1:] and same_folder(recorded[0], words[0])
    return list(recorded) if recorded and is_same else words


class _SettingUp:
    """What a request comes to for one repository. Only `bind` and `write` change anything."""

    def __init__(self, call: Call, request: SetupRequest) -> None:
        self.call, self.request = call, request
        self.repository = repository_at(request.project)
        if self.repository.common_dir is None:
            raise refused(
                "not_a_repository",
                f"{request.project} is no git repository, and the hooks act only in one.",
            )
        self.earlier = undo.setup_of(setups.load(call.home), self.repository.identity)
        self.clients = self._clients()
        bound = bindings.load(call.home)
        self.binding = bindings.find(bound, self.repository)
        given = {
            name: value for name, value in request.model_dump(include=_OF_BIND).items() if value
        }
        self.found = self._server(given, bound)
        fields = self.found.fields | {"project": request.project}
        self.wanted = validated(BindRequest, fields, call.names)
        declined = self.earlier and self.earlier.declined_claims and not request.claim_on_edit
        self.claims = not (request.no_claim_on_edit or declined)
        self.woke = bool(self.earlier and self.earlier.wakes)
        self.wakes = request.wake or (self.woke and not request.no_wake)
        declined = self.earlier and self.earlier.declined_resident and not request.resident
        self.declines_resident = bool(request.no_resident or declined)
        self.resident = request.resident or (sys.platform == "linux" and not self.declines_resident)

    def _server(self, given: dict[str, Any], bound: Sequence[Binding]) -> server.Found:
        """Find the server. With none, the plan that a person is to confirm offers to keep one."""
        call, request, binding = self.call, self.request, self.binding
        if request.own_server:
            found = server.to_keep(call, given, bound)
            if binding and binding.storage_root != found.fields["storage_root"]:
                raise refused(
                    "already_bound",
                    f"{self.repository.main} is bound to {binding.url or binding.am}; run "
                    "`ama-admin setup --undo` or `ama-admin unbind` first.",
                )
            return found
        try:
            return server.find(call, given, binding, bound, not (request.yes or request.preview))
        except Verdict as none:
            # A person whose own server is only down must not get a second one by habit.
            has_one = any(each.url for each in bound) or given.keys() & {*_OF_A_SERVER}
            if none.code != "no_server" or request.yes or has_one:
                raise
        return server.to_keep(call, given, bound)

    def _clients(self) -> Sequence[str]:
        earlier = self.earlier.clients if self.earlier else ()
        clients = self.request.clients or in_order(
            [*earlier, *(name for name, client in CLIENTS.items() if is_installed(client))]
        )
        if not clients:
            raise refused(
                "no_client",
                f"None of {titles(CLIENTS)} is found for this user; install one, or name it with "
                f"{self.call.named('clients')}.",
            )
        return clients

    def setup(self, earlier: Setup | None) -> Setup:
        clients = in_order([*self.clients, *(earlier.clients if earlier else ())])
        made_binding = not self.binding or bool(earlier and earlier.made_binding)
        return Setup(
            self.repository.identity,
            list(clients),
            claims=self.claims,
            made_binding=made_binding,
            resident=self.resident,
            declined_claims=not self.claims,
            wakes=self.wakes,
            declined_resident=self.declines_resident,
        )

    def stops_resident(self) -> bool:
        """Tell whether the resident is turned off here, and no other set-up wants it."""
        wanting = [each for each in setups.load(self.call.home) if each.resident]
        return not self.resident and wanting == [self.earlier]

    def changes(self) -> Changes:
        changes, bound = Changes(self.call.home, self.call.deadline), bindings.load(self.call.home)
        chosen = setups.load(self.call.home)
        # Waking is chosen for the repository, so a change of it concerns all its clients.
        clients = self.clients if self.wakes == self.woke else self.setup(self.earlier).clients
        for client in clients:
            served = {s.repository for s in chosen if client in s.clients}
            served.add(self.repository.identity)
            names = [b.token_env for b in bound if b.repository in served] + [self.wanted.token_env]
            program = _program(changes.record.programs.get(client))
            wakes = self.wakes or any(s != self.earlier for s in setups.waking(chosen, client))
            changes.install(CLIENTS[client], program, sorted({n for n in names if n}), wakes)
        return changes

    def token_file(self) -> UserFile | None:
        """Prepare the copy of the server's token, if one must be written."""
        if not (self.found.token and server.is_token_copy(self.call.home, self.wanted.token_file)):
            return None
        file = UserFile(self.wanted.token_file or "")
        quoted = self.found.token.replace("\\", "\\\\").replace("'", "\\'")
        file.text = f"{access.TOKEN_SETTING}='{quoted}'\n"
        return file if file.text != file.before else None

    def touches(self, changes: Changes) -> list[str]:
        wanted, kept = self.wanted, self.found.kept
        touches = server.plan_keeping(kept) if kept else []
        if not self.binding:
            touches.append(
                f"bind {self.repository.main} to {wanted.url or wanted.am}, with the root "
                f"{wanted.storage_root}."
            )
        if file := self.token_file():
            touches.append(
                f"copy the token from the server's environment to {file.path}, which only you can "
                "read."
            )
        elif wanted.token_file and not (self.binding or kept):
            touches.append(f"have each call read the token from {wanted.token_file}.")
        touches += changes.touches
        if new := [c for c in self.clients if not self.earlier or c not in self.earlier.clients]:
            touches.append(f"turn protection on for {titles(new)} in {self.repository.main}.")
        if not self.earlier or self.claims != self.earlier.claims or changes.touches:
            touches += [
                f"turn claims {'on' if self.claims else 'off'}: {meaning_of_claims(self.claims)}.",
                "copy each version of agents' uncommitted work, and your own changes to files that "
                "git tracks or an agent overwrites, to "
                f"{os.path.join(self.call.home, copies.FOLDER)}, which only you can read. Files "
                "that git ignores are never copied.",
            ]
        if self.wakes != self.woke:
            touches.append(f"{_WAKING}." if self.wakes else "stop waking idle agents.")
        if self.resident and not os.path.exists(os.path.join(self.call.home, WANTED)):
            touches.append(
                "start the resident, a background process that makes hooks quick, and let any "
                "later command start it again."
            )
        if self.stops_resident():
            touches.append("stop the resident.")
        return touches

    def _saved_token(self) -> UserFile | None:
        if file := self.token_file():
            file.save(expected=file.before)
        return file

    def bind(self, *, can_ask: bool = False) -> None:
        """Bind the repository. If that fails, the copy of the token is as it was."""
        call, whole, file = self.call, self.call.deadline, afresh(self._saved_token)
        call.deadline = Deadline(min(DEFAULT_TIMEOUT, whole.remaining()))
        try:
            bind_as_asked(call, self.wanted, can_ask=can_ask)
        except BaseException:
            if file:
                written, file.text = file.text, file.before
                with suppress(Overtaken):
                    file.save(expected=written)
            raise
        finally:
            call.deadline = whole

    def write(self) -> Changes:
        """Store the set-up and the settings, read anew as a client may have changed them."""
        home = self.call.home
        with turn(home, setups.FILE, self.call.deadline):
            changes, chosen = self.changes(), setups.load(home)
            earlier = undo.setup_of(chosen, self.repository.identity)
            if (setup := self.setup(earlier)) != earlier:
                setups.store(home, [*(each for each in chosen if each != earlier), setup])
            changes.save()
        return changes


def set_up(call: Call, request: SetupRequest) -> Verdict:
    if request.undo:
        options = request.model_dump(include=set(undo.UndoRequest.model_fields))
        return grants.use(undo.plan_undo, call, undo.UndoRequest(**options))
    work = _SettingUp(call, request)
    planned = work.changes()
    touches = work.touches(planned)
    if request.preview:
        call.observed += told(WOULD, touches)
        summary = "Nothing was changed." if touches else "There is nothing to change."
        return ok(summary, code="preview", checks=report.left_alone(planned) or None)
    turns_claims_off = work.earlier and work.earlier.claims and not work.claims
    if turns_claims_off and (sign := terminal.sign_of_agent(call)):
        raise refused(
            "needs_terminal",
            f"Only a person turns claims off; ask the user to run this in a terminal. {sign}",
        )
    if asks := bool(touches) and not request.yes:
        _confirm(call, work, touches, planned)
        if _wants_wakes(call, work):
            work.wakes = True
            touches = work.touches(work.changes())
    if work.found.kept:
        url = server.keep(call, work.found.kept, work.found.fields["url"])
        work.wanted = work.wanted.model_copy(update={"url": url})
    try:
        work.bind(can_ask=not request.yes)
    except WhichLedger as question:
        if request.yes:
            raise
        work.wanted = work.wanted.model_copy(update=_chosen_ledger(call, question))
        work.bind()
    call.observed += told(SET_OUT, touches)
    if work.stops_resident():
        call.observed.append(resident.end(call.home).summary)
    changes = afresh(work.write)
    if work.resident:
        started = resident.begin(call.home, always=True)
        (call.not_observed if started.outcome.exit_status else call.observed).append(
            started.summary
        )
    if asks:
        with suppress(Verdict):  # The receipt says whether there is a guard.
            report.offer_guard(call, work.repository, work.clients)
    return report.verdict(
        call, work.repository, work.clients, changes, is_changed=bool(touches), claims=work.claims
    )


def _wants_wakes(call: Call, work: _SettingUp) -> bool:
    """Ask whether to wake idle agents, at a repository's first set-up and if no option says."""
    woken = [name for name in work.clients if CLIENTS[name].waker]
    if work.earlier or work.request.wake or work.request.no_wake or not woken:
        return False
    offer = f"For {titles(woken)} it can also {_WAKING}."
    return terminal.accepts([offer, "Type y for that, or press Enter: "], call)


def _chosen_ledger(call: Call, question: WhichLedger) -> dict[str, str | None]:
    """Ask which ledger to use, and return the fields of `bind` that say so."""
    answer = terminal.choose(
        "All clones of a repository need the same ledger. Is one of these this repository's?",
        [str(each) for each in question.candidates],
        "Type its number, or no for a new ledger: ",
        call,
        question,
    )
    if answer == "no":
        return {"project_key": question.own_key}
    if isinstance(answer, str):
        raise question
    chosen = question.candidates[answer]
    return {"project_key": chosen.key, "prefix": chosen.prefix}


def _confirm(call: Call, work: _SettingUp, touches: Sequence[str], planned: Changes) -> None:
    lines = question_lines(f"Set up {work.repository.main} for {titles(work.clients)}?", touches)
    lines += [check.detail for check in report.left_alone(planned)]
    is_offer = work.found.kept and not work.found.kept.url()
    consent = f"{call.named('own_server')} with " * bool(is_offer) + call.named("yes")
    unasked = refused(
        "needs_terminal",
        f"There is no terminal to ask at, so nothing was changed; {consent} goes on with this "
        "plan.",
        observed=told(WOULD, touches),
    )
    terminal.confirm(lines, call, without_terminal=unasked)
