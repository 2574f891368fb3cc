"""The commands of `ama`: every operation, and those whose output is not one receipt."""

from collections.abc import Iterable
from functools import partial

from agent_mail_adapter.console.command import Command
from agent_mail_adapter.table import OPERATIONS, Table

COMMANDS = Table[Command]()


def _operation(name: str) -> Iterable[Command]:
    from agent_mail_adapter.cli.operation import command_for

    return [command_for(OPERATIONS[name])]


COMMANDS.loaders |= {name: partial(_operation, name) for name in OPERATIONS}


@COMMANDS.loads("run")
def _run() -> Iterable[Command]:
    from agent_mail_adapter.cli.run import COMMAND

    return [COMMAND]


@COMMANDS.loads("hook", "hook event")
def _hook() -> Iterable[Command]:
    from agent_mail_adapter.hooks.command import EVENT, HOOK

    return [HOOK, EVENT]


@COMMANDS.loads("hook settings")
def _hook_settings() -> Iterable[Command]:
    from agent_mail_adapter.hooks.settings import COMMAND

    return [COMMAND]


@COMMANDS.loads("guard")
def _guard() -> Iterable[Command]:
    from agent_mail_adapter.hooks.guard import COMMAND

    return [COMMAND]


@COMMANDS.loads("audit export")
def _audit_export() -> Iterable[Command]:
    from agent_mail_adapter.cli.export import COMMAND

    return [COMMAND]


@COMMANDS.loads("audit report")
def _audit_report() -> Iterable[Command]:
    from agent_mail_adapter.audit.report.operation import REPORT
    from agent_mail_adapter.cli.operation import command_for

    return [command_for(REPORT)]


@COMMANDS.loads("serve")
def _serve() -> Iterable[Command]:
    from agent_mail_adapter.serve.command import COMMAND

    return [COMMAND]


@COMMANDS.loads("resident start", "resident stop", "resident status")
def _resident() -> Iterable[Command]:
    from agent_mail_adapter.cli.resident import COMMANDS

    return COMMANDS


@COMMANDS.loads("completion")
def _completion() -> Iterable[Command]:
    from agent_mail_adapter.cli.completion import command_for

    return [command_for("ama", COMMANDS)]


@COMMANDS.loads("conformance")
def _conformance() -> Iterable[Command]:
    from agent_mail_adapter.conformance.command import COMMAND

    return [COMMAND]


@COMMANDS.loads("demo")
def _demo() -> Iterable[Command]:
    from agent_mail_adapter.sandbox.demo import COMMAND

    return [COMMAND]


@COMMANDS.loads("sandbox")
def _sandbox() -> Iterable[Command]:
    from agent_mail_adapter.sandbox.foreground import COMMAND

    return [COMMAND]
