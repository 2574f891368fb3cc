"""Running a doctor on a stopped root, and checking its work: it exits 0 whatever happens."""

import json
import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from agent_mail_adapter.admin.mailbox import contents
from agent_mail_adapter.admin.mailbox.layout import Mailbox, find_mailbox
from agent_mail_adapter.admin.mailbox.swap import swapping
from agent_mail_adapter.admin.plan import Plan, StoppedRootOptions
from agent_mail_adapter.backends.am.process import Output, Runner
from agent_mail_adapter.backends.am.syntax import Syntax
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid, ok, refused
from agent_mail_adapter.models.receipt import Check
from agent_mail_adapter.models.request import AbsolutePath, Option
from agent_mail_adapter.models.wording import counted, listed, printable
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.operator_keys import key_variables

_MODULE = ("-m", "mcp_agent_mail.cli")
# Without the first, a Python server calls the network as it loads.
_SETTINGS = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LLM_ENABLED": "false", "COLUMNS": "500"}
_LINES_KEPT = 40
_HELP_SECONDS = 600
_NEVER_LOST = ("projects", "agents", "messages", "file_reservations")
_FAULTS = {
    "expired reservation": "file_reservations WHERE released_ts IS NULL "
    "AND typeof(expires_ts) = 'text' AND julianday(expires_ts) < julianday('now', '-1 minute')",
    "orphaned recipient": "message_recipients WHERE agent_id NOT IN (SELECT id FROM agents)",
}


class _Help(NamedTuple):
    asked: list[str]
    at: float
    flags: list[str]


_HELP = Cached("doctor help", _Help)


class _Doctor:
    """The `doctor` command of `am` or of a server."""

    def __init__(self, local: LocalContext, runner: Runner) -> None:
        self._local = local
        self._runner = runner
        self._is_am = runner.am == local.binding.am

    def run(self, *arguments: str) -> Output:
        is_python = not self._is_am and os.path.basename(self._runner.am).startswith("python")
        settings = _SETTINGS | dict.fromkeys(key_variables(self._local.call.home), "")
        return self._runner.run([*(_MODULE if is_python else ()), "doctor", *arguments], settings)

    def flags(self, command: str) -> set[str] | None:
        """List the flags of `doctor COMMAND`, or return None if there is no such command."""
        if self._is_am:
            found = Syntax(self._runner, self._local.state).find(["doctor", command])
            return set(found.flags) if found else None
        # A Python server takes seconds to load, and a preview, a grant and its use each ask.
        asked, now = [self._runner.am, command], time.time()
        kept = self._local.state.cached(_HELP)
        if kept and kept.asked == asked and 0 <= now - kept.at < _HELP_SECONDS:
            return set(kept.flags)
        output = self.run(command, "--help")
        if output.status or f"doctor {command}" not in output.text:
            return None
        flags = re.findall(r"--[a-z][\w-]*", output.text)
        self._local.state.cache(_HELP, _Help(asked, now, flags))
        return set(flags)

    def repair_flags(self) -> set[str]:
        if (flags := self.flags("repair")) is None:
            raise refused("no_doctor", f"{self._runner.am} has no `doctor repair`.")
        return flags

    def failure(self, output: Output) -> Verdict:
        return self._runner.turned_away(output) or self._runner.write_failure(output)

    def findings(self) -> list[Check] | None:
        """Return what `doctor check` says, where it can say it in a known form."""
        if self._is_am and "--json" not in (self.flags("check") or ()):
            return None
        text = self.run("check", "--json").text
        with suppress(ValueError, KeyError, TypeError):
            return [
                Check(
                    name=printable(f"doctor: {found['name']}"),
                    result="passed" if found["status"] in ("ok", "info") else "failed",
                    detail=printable(found["message"]),
                )
                for found in json.loads(text)["diagnostics"]
            ]
        return None


def _said(output: Output) -> list[str]:
    lines = filter(None, (printable(line).strip()[:300] for line in output.text.splitlines()))
    return [f"The doctor said: {line}" for line in lines][:_LINES_KEPT]


@contextmanager
def _doctor_of(local: LocalContext, program: str, root: Path, database: Path) -> Iterator[_Doctor]:
    with closing(Runner(program, str(root), str(database), local.call.deadline)) as runner:
        yield _Doctor(local, runner)


class RepairOptions(StoppedRootOptions):
    server_cli: Annotated[AbsolutePath | None, Option(metavar="PATH")] = Field(
        None, description="The server's command, or the Python it is installed in. Not with `am`."
    )


class _Health(NamedTuple):
    damage: str | None
    rows: dict[str, int]
    faults: dict[str, int]
    files: set[str]


def _health(local: LocalContext, mailbox: Mailbox) -> _Health:
    projects = [name for name in mailbox.archive if (mailbox.root / name).exists() and "/" in name]
    files = {
        n for n in contents.survey(mailbox.root, projects, local.call.deadline) if ".lock" not in n
    }
    try:
        with contents.reading(mailbox.database) as connection:

            def counts(sources: dict[str, str]) -> dict[str, int]:
                found = {}
                for name, source in sources.items():
                    with suppress(sqlite3.OperationalError):  # Releases differ in their tables.
                        [[found[name]]] = connection.execute(f"SELECT count(*) FROM {source}")
                return found

            rows = counts({table: table for table in _NEVER_LOST})
            return _Health(contents.damage(connection), rows, counts(_FAULTS), files)
    except sqlite3.DatabaseError as error:
        return _Health(str(error), {}, {}, files)


def _check(name: str, fault: str | None, otherwise: str) -> Check:
    detail = printable(fault or otherwise)
    return Check(name=name, result="failed" if fault else "passed", detail=detail)


def _compared(before: _Health, after: _Health) -> list[Check]:
    lost = [f"rows of {t}" for t, count in before.rows.items() if after.rows.get(t, 0) < count]
    lost += sorted(before.files - after.files)
    left = [counted(count, fault) for fault, count in after.faults.items() if count]
    return [
        _check("database", after.damage, "It passes SQLite's integrity check."),
        _check("data", f"Lost: {listed(lost)}." if lost else None, "No row or file was lost."),
        _check("faults", f"Left: {listed(left)}." if left else None, "None that is known is left."),
    ]


@contextmanager
def _scratch_doctor(
    local: LocalContext, program: str, copy_of: Mailbox | None
) -> Iterator[_Doctor]:
    """Give a doctor on an empty or copied root, as even a dry run migrates its database."""
    with tempfile.TemporaryDirectory(prefix="ama-repair-", ignore_cleanup_errors=True) as folder:
        root = Path(folder).resolve()
        if copy_of:
            entries = [*copy_of.archive, *copy_of.locks]
            contents.copy_entries(copy_of.root, entries, root, local.call.deadline)
            contents.copy_database(copy_of.database, root / "storage.sqlite3")
        with _doctor_of(local, program, root, root / "storage.sqlite3") as doctor:
            yield doctor


def plan_repair(local: LocalContext, options: RepairOptions) -> Plan:
    if local.binding.am and options.server_cli:
        raise invalid("server_cli", "does not go with a root that is bound to `am`")
    if not (program := local.binding.am or options.server_cli):
        raise refused("no_doctor", "Name the server's command, or its Python, with --server-cli.")
    mailbox = find_mailbox(local)
    if not mailbox.database.is_file():
        raise refused("no_mailbox", f"This host has no database at {mailbox.database}.")
    with _scratch_doctor(local, program, None) as doctor:
        flags = doctor.repair_flags()

    def preview() -> Verdict:
        if "--dry-run" not in flags:
            return refused("unsupported", f"`doctor repair` of {program} has no --dry-run.")
        with _scratch_doctor(local, program, mailbox) as doctor:
            output = doctor.run("repair", "--dry-run")
            if output.status:
                return doctor.failure(output)
        summary = "Nothing was changed: the doctor looked at a copy."
        return ok(summary, code="preview", observed=_said(output))

    def run() -> Verdict:
        with swapping(local, mailbox) as swap:
            swap.keep_copy(mailbox)
            return repaired()

    def repaired() -> Verdict:
        """Run the doctor and check its work. A verdict that is raised puts the copy back."""
        before = _health(local, mailbox)
        with _doctor_of(local, program, mailbox.root, mailbox.database) as doctor:
            local.call.wrote = True
            output = doctor.run("repair", *flags & {"--yes"})
            local.call.observed += _said(output)
            failure = doctor.failure(output).summary if output.status else None
            checks = [_check("exit status", failure, "The doctor ended with 0.")]
            after = _health(local, mailbox)
            checks += _compared(before, after)
            if (findings := doctor.findings()) is None:
                local.call.not_observed.append(
                    "The doctor's own check: it has none in a known form."
                )
        checks += findings or ()
        if failed := [check for check in checks if check.result == "failed"]:
            summary = f"The doctor ran, but a check failed ({failed[0].name}): {failed[0].detail}"
            if any(c.name == "data" for c in failed) or (after.damage and not before.damage):
                raise degraded("repair_failed", f"{summary} Its work is undone.", checks=checks)
            return degraded("repair_failed", summary, checks=checks)
        return ok("The doctor ran, and the mailbox is sound and whole.", checks=checks)

    return Plan([f"run `doctor repair` of {program} on {mailbox.described()}."], run, "", preview)
