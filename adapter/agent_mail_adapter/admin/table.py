"""The admin operations. No coordination front end reads this table."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from agent_mail_adapter.engine.operation import Operation

_GRANT = "grant "


class _NeedsGrant(Operation):
    """Its target is `module:Terms:planner`. Granting and using share both, so they agree."""

    def load(self) -> tuple[Any, Callable[[Any, Any], Any]]:
        return _loaded(self)


@cache
def _loaded(row: Operation) -> tuple[Any, Callable[[Any, Any], Any]]:
    from pydantic import create_model

    from agent_mail_adapter.admin import grants

    planner: Any
    terms, planner = Operation.load(row)
    name = row.name.title().replace(" ", "").replace("-", "") + "Request"
    if row.name.startswith(_GRANT):
        handler = partial(grants.issue, row.name.removeprefix(_GRANT), planner)
        return create_model(name, __base__=(grants.Granting, terms)), handler
    return create_model(name, __base__=(grants.Granted, terms)), partial(grants.use, planner)


# Name, target, summary, and the options of an example.
_GRANTED = (
    (
        "evict",
        "admin.evict:EvictTerms:plan_evict",
        "Release these reservations of a dead or hung agent at once.",
        "--holder GreenCastle --id 2 --note Hung",
    ),
    (
        "retire-agent",
        "admin.retire:RetireTerms:plan_retire",
        "Take a dead agent out of `agents` and `--to-all`. It releases nothing.",
        "--name GreenCastle --note Crashed",
    ),
    (
        "guard-install",
        "admin.hooks:GuardInstallTerms:plan_install",
        "Install the git guard, keeping the hooks that are there.",
        "--prepush",
    ),
    (
        "guard-uninstall",
        "admin.hooks:Terms:plan_uninstall",
        "Remove the git guard, and put other hooks back.",
        "--project /srv/shop",
    ),
    (
        "repair",
        "admin.repair:RepairTerms:plan_repair",
        "Run the doctor of `am` or of a server's command line on a stopped root.",
        "--server-cli /opt/mail/bin/python",
    ),
    (
        "backup",
        "admin.backup:BackupTerms:plan_backup",
        "Copy a stopped mailbox to a folder outside its root, and verify the copy.",
        "--to /srv/backups/monday",
    ),
    (
        "restore",
        "admin.restore:RestoreTerms:plan_restore",
        "Replace a stopped mailbox with a backup, wholly or not at all.",
        "--from /srv/backups/monday --destroy /srv/mail",
    ),
    (
        "reset",
        "admin.restore:DestroyingTerms:plan_reset",
        "Delete a stopped mailbox: every project's mail, agents and reservations.",
        "--destroy /srv/mail",
    ),
    (
        "recover",
        "admin.restore:RecoverTerms:plan_recover",
        "Undo a restore, reset or repair that was killed, or finish one that was verified.",
        "--project /srv/shop",
    ),
    (
        "prune",
        "admin.prune:PruneTerms:plan_prune",
        "Move the journal's old entries to a file, leaving both parts verifiable.",
        "--before 30d --to /srv/journals/march.jsonl",
    ),
    (
        "rebind",
        "admin.rebind:RebindTerms:plan_rebind",
        "Move a root's bindings to a new endpoint, mode, path or mailbox.",
        "--url http://127.0.0.1:9000/mcp/",
    ),
    (
        "unbind",
        "admin.rebind:UnbindTerms:plan_unbind",
        "Forget a project's binding. Its mailbox and the journal stay.",
        "--project /srv/shop",
    ),
)

_ROWS = (
    Operation(
        "setup",
        "admin.setup.run:SetupRequest:set_up",
        "write",
        "Bind this repository, and protect the agents of each coding client in it.",
        "ama-admin setup --claim-on-edit 30m",
    ),
    Operation(
        "set-key",
        "admin.keys:SetKeyRequest:set_key",
        "write",
        "Store the hash of the operator key, which makes grants without a terminal.",
        "ama-admin set-key --key-env AMA_OPERATOR_KEY",
    ),
    *(
        _NeedsGrant(name, target, "write", summary, f"ama-admin {name} {options} --grant TOKEN")
        for name, target, summary, options in _GRANTED
    ),
    *(
        _NeedsGrant(
            _GRANT + name,
            target,
            "write",
            f"Grant one {name} with exactly these options, for ten minutes.",
            f"ama-admin grant {name} {options} --by operator",
        )
        for name, target, _, options in _GRANTED
    ),
    _NeedsGrant(
        _GRANT + "setup",
        "admin.setup.undo:UndoTerms:plan_undo",
        "write",
        "Grant one setup --undo with exactly these options, for ten minutes.",
        "ama-admin grant setup --undo --by operator",
    ),
)

OPERATIONS = {row.name: row for row in _ROWS}
