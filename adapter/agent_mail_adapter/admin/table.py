"""The table of admin operations. No coordination front end reads it."""

from itertools import chain
from typing import Any

from agent_mail_adapter.admin import guard
from agent_mail_adapter.admin.dead_agents import (
    EvictOptions,
    RetireOptions,
    plan_evict,
    plan_retire,
)
from agent_mail_adapter.admin.grants import granting, with_grant
from agent_mail_adapter.admin.mailbox.backup import BackupOptions, plan_backup
from agent_mail_adapter.admin.mailbox.layout import DestroyingOptions
from agent_mail_adapter.admin.mailbox.repair import RepairOptions, plan_repair
from agent_mail_adapter.admin.mailbox.restore import (
    RestoreOptions,
    plan_recover,
    plan_reset,
    plan_restore,
)
from agent_mail_adapter.admin.operator_key import SetKeyRequest, set_key
from agent_mail_adapter.admin.pause import PauseOptions, plan_pause, plan_resume
from agent_mail_adapter.admin.plan import Options, StoppedRootOptions
from agent_mail_adapter.admin.prune import PruneOptions, plan_prune
from agent_mail_adapter.admin.rebind import RebindOptions, UnbindOptions, plan_rebind, plan_unbind
from agent_mail_adapter.admin.setup.install import SetupRequest, set_up
from agent_mail_adapter.admin.setup.undo import UndoOptions, plan_undo
from agent_mail_adapter.engine.operation import Operation, WithRepository

_PAIRS = (
    with_grant(
        "evict",
        EvictOptions,
        plan_evict,
        "End the reservations and claims of a dead or hung agent at once, by id, path or holder.",
        "--path src/auth/login.py",
    ),
    with_grant(
        "pause",
        PauseOptions,
        plan_pause,
        "Let the hooks and the guard stop nothing for a time. Work is still saved.",
        "10m",
    ),
    with_grant("resume", Options, plan_resume, "End a pause now.", "--project /srv/shop"),
    with_grant(
        "retire-agent",
        RetireOptions,
        plan_retire,
        "Take a dead agent out of `agents` and `--to-all`. It releases nothing.",
        "--name GreenCastle --note Crashed",
    ),
    guard.INSTALL,
    with_grant(
        "guard-uninstall",
        Options,
        guard.plan_uninstall,
        "Remove the git guard, and put other hooks back.",
        "--project /srv/shop",
    ),
    with_grant(
        "repair",
        RepairOptions,
        plan_repair,
        "Run the doctor of `am` or of a server's command line on a stopped root.",
        "--server-cli /opt/mail/bin/python",
    ),
    with_grant(
        "backup",
        BackupOptions,
        plan_backup,
        "Copy a stopped mailbox to a folder outside its root, and verify the copy.",
        "--to /srv/backups/monday",
    ),
    with_grant(
        "restore",
        RestoreOptions,
        plan_restore,
        "Replace a stopped mailbox with a backup, wholly or not at all.",
        "--from /srv/backups/monday --destroy /srv/mail",
    ),
    with_grant(
        "reset",
        DestroyingOptions,
        plan_reset,
        "Delete a stopped mailbox: every project's mail, agents and reservations.",
        "--destroy /srv/mail",
    ),
    with_grant(
        "recover",
        StoppedRootOptions,
        plan_recover,
        "Undo a restore, reset or repair that was killed, or finish one that was verified.",
        "--project /srv/shop",
    ),
    with_grant(
        "prune",
        PruneOptions,
        plan_prune,
        "Move the journal's old entries to a file, leaving both parts verifiable.",
        "--before 30d --to /srv/journals/march.jsonl",
    ),
    with_grant(
        "rebind",
        RebindOptions,
        plan_rebind,
        "Move a root's bindings to a new endpoint, mode, path or mailbox.",
        "--url http://127.0.0.1:9000/mcp/",
    ),
    with_grant(
        "unbind",
        UnbindOptions,
        plan_unbind,
        "Forget a project's binding. Its mailbox and the journal stay.",
        "--project /srv/shop",
    ),
)
SETUP = Operation(
    "setup",
    SetupRequest,
    set_up,
    "Bind this repository, and protect the agents of each coding client in it.",
    "ama-admin setup",
)
GRANT_SETUP = granting("setup", UndoOptions, plan_undo, "--undo", "setup --undo")
_SET_KEY = Operation(
    "set-key",
    SetKeyRequest,
    WithRepository(set_key),
    "Store the hash of the operator key, which makes grants without a terminal.",
    "ama-admin set-key --key-env AMA_OPERATOR_KEY",
)

_ROWS: list[Operation[Any]] = [SETUP, _SET_KEY, *chain(*zip(*_PAIRS, strict=True)), GRANT_SETUP]
OPERATIONS = {row.name: row for row in _ROWS}
