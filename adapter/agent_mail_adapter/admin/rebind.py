"""Changing or dropping what `bind` froze. The journal stays."""

import os
from typing import Annotated, Self

from pydantic import Field, model_validator

from agent_mail_adapter.admin import operator_key, roots
from agent_mail_adapter.admin.plan import Options, Plan, RealPath
from agent_mail_adapter.backends.ownership import require_unowned
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.kept_server import KeptServer
from agent_mail_adapter.engine.local_context import LocalContext, repository_at
from agent_mail_adapter.engine.run import validated
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.models.request import FieldsDisagree, Option, Request
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.project.bind import check_ownership, establish
from agent_mail_adapter.project.installed_guard import installed_scripts
from agent_mail_adapter.project.operations import BindRequest, draft
from agent_mail_adapter.state import bindings, ledger_notes, setups, unfinished
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.repository import Repository, same_folder

_OF_A_URL = ("url", "token_env", "token_file", "allow_plain_token", "ca_file")
_OF_THE_ROOT = ("storage_root", "mode", "url", "am", "database")
_SHOWN = ("checkout", "project_key", "prefix", "idle_seconds", *_OF_THE_ROOT, *_OF_A_URL[1:])


def _local_context_once_at(call: Call, path: str, repository: Repository) -> LocalContext:
    """Open the binding that was made at a folder, which may be gone."""
    bound = bindings.load(call.home)
    for binding in bound:
        if os.path.realpath(path) in (binding.checkout, binding.repository):
            call.binding = binding
            return LocalContext(call, repository, binding, bound)
    raise refused("not_bound", f"{path} is not bound.")


class RebindOptions(BindRequest, Options):
    storage_root: Annotated[RealPath | None, Option(metavar="DIR")] = Field(  # type: ignore[assignment]
        None, description="Where the storage root is now. What is left out stays as it is."
    )
    moved_from: Annotated[RealPath | None, Option(metavar="ABS")] = Field(
        None, description="Where the project was when it was bound. It keeps its ledger."
    )

    @model_validator(mode="after")
    def _one_backend(self) -> Self:
        if self.url and self.am:
            raise FieldsDisagree("give $url or $am, not both")
        return self

    def local(self, call: Call) -> LocalContext:
        if not self.moved_from:
            return super().local(call)
        return _local_context_once_at(call, self.moved_from, repository_at(self.project))


def _wanted(local: LocalContext, options: RebindOptions) -> Binding:
    """Draft the new binding: the old one, with the options that were given."""
    old = local.binding
    names = set(BindRequest.model_fields) - set(Request.model_fields)
    kept = names - {"database"} - set(_OF_A_URL if options.am else ("am",) if options.url else ())
    given = {name: value for name, value in options.model_dump(include=names).items() if value}
    fields = {name: getattr(old, name) for name in kept} | given | {"project": options.project}
    wanted = draft(validated(BindRequest, fields, local.call.names))
    # A server shows its own database; `am` is told.
    if wanted.am and not wanted.database and wanted.storage_root == old.storage_root:
        return wanted._replace(database=old.database)
    return wanted


def plan_rebind(local: LocalContext, options: RebindOptions) -> Plan:
    old, wanted = local.binding, _wanted(local, options)
    for root in (old.storage_root, wanted.storage_root):
        unfinished.require_none(root)
    if bindings.find(local.bindings, local.repository) not in (None, old):
        raise refused("already_bound", f"{wanted.checkout} has a binding of its own.")
    siblings = [b for b in roots.on_root(local.bindings, old.storage_root) if b != old]
    check_ownership(wanted, [b for b in local.bindings if b != old and b not in siblings])
    if wanted.am:
        require_unowned(wanted.storage_root, wanted.database, local.call.deadline, beside_am=True)
    touches = [
        f"change {name} from {getattr(old, name) or 'none'} to {getattr(wanted, name) or 'none'}."
        for name in _SHOWN
        if getattr(wanted, name) != getattr(old, name) and (name != "database" or wanted.database)
    ]
    touches.append(
        f"accept the mailbox at {wanted.url or wanted.am}, creating any ledger it lacks."
    )
    touches += [f"move {sibling.checkout}, of the same root, with it." for sibling in siblings]
    return Plan(touches, lambda: _rebind(local, wanted))


def _follower(sibling: Binding, old: Binding, new: Binding) -> Binding:
    """Move another binding of the root along. It keeps each setting that is not changed."""
    changed = (n for n in (*_OF_A_URL, "idle_seconds") if getattr(old, n) != getattr(new, n))
    names = (*_OF_THE_ROOT, *changed, *(_OF_A_URL if new.am else ()))
    return sibling._replace(**{name: getattr(new, name) for name in names})


def _rebind(local: LocalContext, wanted: Binding) -> Verdict:
    old = local.binding
    if (kept := KeptServer(local.call.home)).serves(wanted):
        kept.await_ready(local.call.deadline)
    with bindings.editing(local.call.home, local.call.deadline) as bound:
        if old not in bound:
            raise refused("binding_changed", "The binding changed during this call; run it again.")
        group = [old, *(b for b in roots.on_root(bound, old.storage_root) if b != old)]
        settled = [b for b in bound if b not in group]
        check_ownership(wanted, settled)
        joins_others = bool(roots.on_root(settled, wanted.storage_root))
        new, ledger = _established(local, old, wanted, settled)
        settled.append(new)
        for sibling in group[1:]:
            settled.append(_established(local, sibling, _follower(sibling, old, new), settled)[0])
        if not joins_others:
            operator_key.follow(local, old, new)
        roots.note_had_agents(local, new.storage_root)
        bound[:] = settled
    for mailbox in {b.mailbox for b in group} - {b.mailbox for b in settled}:
        roots.forget_mailbox(local, mailbox)
    _move_setup(local.call, old.repository, new.repository)
    local.call.binding = new
    same = new.mailbox == old.mailbox
    return ok(
        f"Rebound {counted(len(group), 'project')} to {new.url or new.am}; "
        + ("it is the same mailbox." if same else "earlier ids and send keys no longer count."),
        code="same_mailbox" if same else "new_mailbox",
        # `am` makes a ledger only when the first agent registers.
        binding=new.info("joined" if ledger == "joined" else None if new.am else "created"),
    )


def _move_setup(call: Call, old: str, new: str) -> None:
    with turn(call.home, setups.FILE, call.deadline):
        chosen = setups.load(call.home)
        moved = [
            each._replace(repository=new) if each.repository == old else each for each in chosen
        ]
        if moved != chosen:
            setups.store(call.home, moved)


def _established(
    local: LocalContext, old: Binding, wanted: Binding, others: list[Binding]
) -> tuple[Binding, str]:
    """Find or create a binding's ledger. What this host remembers stays only for the same one."""
    new, ledger, _ = establish(local.call, wanted, others)
    ledger_notes.add_to_history(Repository(new.checkout), new.project_key, [old.project_key])
    if not new.database and same_folder(new.storage_root, old.storage_root):
        new = new._replace(database=old.database)
    if (new.project_key, new.fingerprint) == (old.project_key, old.fingerprint):
        return new._replace(mailbox=old.mailbox), ledger
    is_shared = any(other.mailbox == new.mailbox for other in others)
    return (new if is_shared else new._replace(mailbox=roots.new_mailbox())), ledger


class UnbindOptions(Options):
    def local(self, call: Call) -> LocalContext:
        if os.path.isdir(self.project):
            return super().local(call)
        return _local_context_once_at(call, self.project, Repository(self.project))


def forgetting(local: LocalContext) -> str:
    """Word `forget` for a plan."""
    return f"forget that {local.binding.checkout} is bound to {local.binding.storage_root}."


def forget(local: LocalContext) -> None:
    """Drop the binding."""
    roots.note_had_agents(local, local.binding.storage_root)
    with bindings.editing(local.call.home, local.call.deadline) as bound:
        if local.binding not in bound:
            raise refused("binding_changed", "The binding changed during this call; run it again.")
        bound.remove(local.binding)


def plan_unbind(local: LocalContext, options: UnbindOptions) -> Plan:
    old = local.binding
    if os.path.isdir(options.project) and installed_scripts(local.repository):
        raise refused(
            "guard_installed",
            "The guard would stop every commit of an unbound project; run `ama-admin "
            "guard-uninstall` first.",
        )

    if any(setup.repository == old.repository for setup in setups.load(local.call.home)):
        raise refused(
            "still_set_up",
            "The hooks would deny every edit in an unbound project; run `ama-admin setup --undo` "
            "first.",
        )

    def run() -> Verdict:
        forget(local)
        return ok(f"{old.checkout} is no longer bound; its mailbox and the journal are kept.")

    return Plan([forgetting(local)], run)
