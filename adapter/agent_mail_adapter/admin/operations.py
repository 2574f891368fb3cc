"""The admin operations that need a grant, each with the operation that grants it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pydantic import create_model

from agent_mail_adapter.admin import grants
from agent_mail_adapter.admin.backup import BackupTerms, plan_backup
from agent_mail_adapter.admin.evict import EvictTerms, plan_evict
from agent_mail_adapter.admin.hooks import GuardInstallTerms, plan_install, plan_uninstall
from agent_mail_adapter.admin.mailbox import DestroyingTerms
from agent_mail_adapter.admin.pause import PauseTerms, plan_pause, plan_resume
from agent_mail_adapter.admin.plan import Plan, Terms
from agent_mail_adapter.admin.prune import PruneTerms, plan_prune
from agent_mail_adapter.admin.rebind import RebindTerms, UnbindTerms, plan_rebind, plan_unbind
from agent_mail_adapter.admin.repair import RepairTerms, plan_repair
from agent_mail_adapter.admin.restore import (
    RecoverTerms,
    RestoreTerms,
    plan_recover,
    plan_reset,
    plan_restore,
)
from agent_mail_adapter.admin.retire import RetireTerms, plan_retire
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.receipt import Value

_Terms = TypeVar("_Terms", bound=Terms)


def _request(operation: str, extra: type[Value], terms: type[Terms]) -> Any:
    name = operation.title().replace(" ", "").replace("-", "") + "Request"
    return create_model(name, __base__=(extra, terms))


def granting(
    name: str, terms: type[_Terms], planner: Callable[[Site, _Terms], Plan], options: str, what: str
) -> Operation[Any]:
    """Declare `grant NAME`. Its summary calls the operation `what`."""
    return Operation(
        f"grant {name}",
        _request(f"grant {name}", grants.Granting, terms),
        partial(grants.issue, name, planner),
        f"Grant one {what} with exactly these options, for ten minutes.",
        f"ama-admin grant {name} {options} --by operator",
    )


def _under_a_grant(
    name: str,
    terms: type[_Terms],
    planner: Callable[[Site, _Terms], Plan],
    summary: str,
    options: str,
) -> tuple[Operation[Any], Operation[Any]]:
    """Declare an operation and its grant. They share terms and planner, so that they agree."""
    request, example = _request(name, grants.Granted, terms), f"ama-admin {name} {options}"
    using = Operation(name, request, partial(grants.use, planner), summary, example)
    return using, granting(name, terms, planner, options, name)


_PAIRS = (
    _under_a_grant(
        "evict",
        EvictTerms,
        plan_evict,
        "End the reservations and claims of a dead or hung agent at once, by id, path or holder.",
        "--path src/auth/login.py",
    ),
    _under_a_grant(
        "pause",
        PauseTerms,
        plan_pause,
        "Let the hooks and the guard stop nothing for a time. Work is still saved.",
        "10m",
    ),
    _under_a_grant("resume", Terms, plan_resume, "End a pause now.", "--project /srv/shop"),
    _under_a_grant(
        "retire-agent",
        RetireTerms,
        plan_retire,
        "Take a dead agent out of `agents` and `--to-all`. It releases nothing.",
        "--name GreenCastle --note Crashed",
    ),
    _under_a_grant(
        "guard-install",
        GuardInstallTerms,
        plan_install,
        "Install the git guard, keeping the hooks that are there.",
        "--prepush",
    ),
    _under_a_grant(
        "guard-uninstall",
        Terms,
        plan_uninstall,
        "Remove the git guard, and put other hooks back.",
        "--project /srv/shop",
    ),
    _under_a_grant(
        "repair",
        RepairTerms,
        plan_repair,
        "Run the doctor of `am` or of a server's command line on a stopped root.",
        "--server-cli /opt/mail/bin/python",
    ),
    _under_a_grant(
        "backup",
        BackupTerms,
        plan_backup,
        "Copy a stopped mailbox to a folder outside its root, and verify the copy.",
        "--to /srv/backups/monday",
    ),
    _under_a_grant(
        "restore",
        RestoreTerms,
        plan_restore,
        "Replace a stopped mailbox with a backup, wholly or not at all.",
        "--from /srv/backups/monday --destroy /srv/mail",
    ),
    _under_a_grant(
        "reset",
        DestroyingTerms,
        plan_reset,
        "Delete a stopped mailbox: every project's mail, agents and reservations.",
        "--destroy /srv/mail",
    ),
    _under_a_grant(
        "recover",
        RecoverTerms,
        plan_recover,
        "Undo a restore, reset or repair that was killed, or finish one that was verified.",
        "--project /srv/shop",
    ),
    _under_a_grant(
        "prune",
        PruneTerms,
        plan_prune,
        "Move the journal's old entries to a file, leaving both parts verifiable.",
        "--before 30d --to /srv/journals/march.jsonl",
    ),
    _under_a_grant(
        "rebind",
        RebindTerms,
        plan_rebind,
        "Move a root's bindings to a new endpoint, mode, path or mailbox.",
        "--url http://127.0.0.1:9000/mcp/",
    ),
    _under_a_grant(
        "unbind",
        UnbindTerms,
        plan_unbind,
        "Forget a project's binding. Its mailbox and the journal stay.",
        "--project /srv/shop",
    ),
)
GRANTED = {operation.name: operation for side in zip(*_PAIRS, strict=True) for operation in side}
