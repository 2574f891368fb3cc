"""`ama-admin` for an orchestrator, under the same rules."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from agent_mail_adapter.admin.table import OPERATIONS
from agent_mail_adapter.api.calls import Duration, Path, schema_names
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.state.home import state_home


class Admin:
    """Every method ends in a receipt. An operation's `grant` is the token from `Admin.grant`."""

    def __init__(
        self, *, project: Path, timeout: Duration | None = None, home: Path | None = None
    ) -> None:
        """`timeout` bounds each whole call. `home` is the state folder, by default `$AMA_HOME`."""
        self.project = project
        self.timeout = timeout
        self.home = state_home(home)

    def call(self, operation: str, /, **fields: Any) -> Receipt:
        """Run any operation by name, with the fields of its request schema."""
        if operation not in OPERATIONS:
            return record(operation, invalid("operation", "is not known"), home=self.home)
        names = schema_names(fields)
        fields = {"project": self.project, "timeout_seconds": self.timeout} | fields
        if "grant" in OPERATIONS[operation].request.model_fields:
            fields["grant"] = fields.get("grant") or ""  # A program that lacks one asks nobody.
        given = {name: value for name, value in fields.items() if value is not None}
        return execute(OPERATIONS[operation], given, home=self.home, names=names)

    def setup(
        self,
        *,
        clients: Sequence[str] | None = None,
        claim_on_edit: Duration | None = None,
        no_claim_on_edit: bool = False,
        own_server: bool = False,
        resident: bool = False,
        no_resident: bool = False,
        wake: bool = False,
        no_wake: bool = False,
        yes: bool = False,
        undo: bool = False,
        all: bool = False,
        grant: str | None = None,
        **binding: Any,
    ) -> Receipt:
        """Bind the repository, and protect the agents of each coding client in it.

        `binding` are fields of `bind`; what is left out is found. Only `undo` needs a grant.
        Claims are on unless `no_claim_on_edit` was given; any `claim_on_edit` turns them back on.
        """
        claims = {"claim_on_edit": claim_on_edit, "no_claim_on_edit": no_claim_on_edit}
        processes = {"own_server": own_server, "resident": resident, "no_resident": no_resident}
        choices = {"clients": clients, **processes, "wake": wake, "no_wake": no_wake, **claims}
        return self.call("setup", **choices, yes=yes, undo=undo, all=all, grant=grant, **binding)

    def set_key(self, *, key_env: str) -> Receipt:
        """Store the hash of the key that this variable holds."""
        return self.call("set-key", key_env=key_env)

    def grant(self, operation: str, /, *, by: str, **options: Any) -> Receipt:
        """Grant one operation with exactly these options. The token is the receipt's `grant`."""
        return self.call(f"grant {operation}", by=by, **options)

    def preview(self, operation: str, /, **options: Any) -> Receipt:
        """Show what an operation would touch. This needs no grant, and changes nothing."""
        return self.call(operation, preview=True, **options)

    def evict(
        self,
        *,
        grant: str | None,
        holder: str | Sequence[str] | None = None,
        ids: Sequence[int] | None = None,
        paths: Sequence[str] | None = None,
        note: str | None = None,
    ) -> Receipt:
        """End reservations and claims at once, by id, path or holder. The holder is told."""
        return self.call("evict", grant=grant, holder=holder, ids=ids, paths=paths, note=note)

    def pause(self, *, grant: str | None, duration: Duration) -> Receipt:
        """Let the hooks and the guard stop nothing for a time. Work is still saved."""
        return self.call("pause", grant=grant, duration=duration)

    def resume(self, *, grant: str | None) -> Receipt:
        """End a pause now."""
        return self.call("resume", grant=grant)

    def retire_agent(self, *, grant: str | None, name: str, note: str) -> Receipt:
        """Take a dead agent out of `agents` and `to_all`. It releases nothing."""
        return self.call("retire-agent", grant=grant, name=name, note=note)

    def guard_install(self, *, grant: str | None, prepush: bool = False) -> Receipt:
        """Install the git guard, keeping the hooks that are there."""
        return self.call("guard-install", grant=grant, prepush=prepush)

    def guard_uninstall(self, *, grant: str | None) -> Receipt:
        """Remove the git guard, and put other hooks back."""
        return self.call("guard-uninstall", grant=grant)

    def repair(self, *, grant: str | None, server_cli: Path | None = None) -> Receipt:
        """Run the doctor of `am` or of a server's command line on a stopped root."""
        return self.call("repair", grant=grant, server_cli=server_cli)

    def backup(self, *, grant: str | None, to: Path) -> Receipt:
        """Copy a stopped mailbox to a folder outside its root, and verify the copy."""
        return self.call("backup", grant=grant, to=to)

    def restore(self, *, grant: str | None, backup: Path, destroy: Path) -> Receipt:
        """Replace the stopped mailbox in the root `destroy` with a backup."""
        return self.call("restore", grant=grant, backup=backup, destroy=destroy)

    def reset(self, *, grant: str | None, destroy: Path) -> Receipt:
        """Delete the stopped mailbox in the root `destroy`, for every project."""
        return self.call("reset", grant=grant, destroy=destroy)

    def recover(self, *, grant: str | None) -> Receipt:
        """Undo a restore, reset or repair that was killed, or finish one that was verified."""
        return self.call("recover", grant=grant)

    def prune(self, *, grant: str | None, before: datetime | Duration, to: Path) -> Receipt:
        """Move the journal's old entries to a file, leaving both parts verifiable."""
        return self.call("prune", grant=grant, before=before, to=to)

    def rebind(self, *, grant: str | None, **changes: Any) -> Receipt:
        """Move a root's bindings to a new endpoint, mode, path or mailbox.

        `changes` are fields of `bind`, and `moved_from`. What is left out stays.
        """
        return self.call("rebind", grant=grant, **changes)

    def unbind(self, *, grant: str | None) -> Receipt:
        """Forget this project's binding. Its mailbox and the journal stay."""
        return self.call("unbind", grant=grant)
