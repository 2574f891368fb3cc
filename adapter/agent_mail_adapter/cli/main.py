"""From a command line to its command. It imports little, because every call comes this way."""

import gc
import os
import signal
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from agent_mail_adapter.console.command import Command
    from agent_mail_adapter.hooks.supervisor import Caller

_HELP = {"-h", "--help"}


def _command_in(words: Sequence[str], names: Collection[str]) -> str | None:
    """Return the name of the command that the words start with."""
    return next((name for n in (2, 1) if (name := " ".join(words[:n])) in names), None)


def dispatch(
    arguments: Sequence[str],
    program: str = "ama",
    page: str = "",
    commands: Mapping[str, "Command"] | None = None,
) -> int:
    """Run a command line, and return its exit status.

    A program other than `ama` gives its commands, and its own part of the page of `--help`.
    """
    if "--version" in arguments[:1]:
        from importlib.metadata import version

        print(program, version("agent-mail-adapter"))
        return 0

    if commands is None and list(arguments) == ["status", "--line"]:  # As clients run it.
        from agent_mail_adapter.cli.status_line import show_line

        return show_line()

    if list(arguments) in (["--help"], ["-h"], ["help"]):  # Before the slow imports.
        return _show_help(program, page)

    from agent_mail_adapter.cli.table import COMMANDS

    commands = commands or COMMANDS
    if not (name := _command_in(arguments, commands)):
        from agent_mail_adapter.cli import help

        if (topic := help.help_topic(arguments)) is not None:
            if not (name := _command_in(topic, commands)):
                shown = commands if topic == ["all"] else help.group_of(topic, commands)
                return _show_help(program, page, [commands[each] for each in shown])
            arguments = [*name.split(), "--help"]

    from agent_mail_adapter.console.output import show
    from agent_mail_adapter.engine.run import Interrupted, record
    from agent_mail_adapter.models.outcome import Verdict, degraded

    command = None
    try:
        if name:
            command = commands[name]
            gc.freeze()
            gc.enable()
            return command.main(command, arguments[len(name.split()) :])
        verdict = help.no_such_command(program, arguments, commands)
    except Interrupted as interruption:
        return show(interruption.receipt, arguments)
    except KeyboardInterrupt:
        verdict = degraded("interrupted", "The command was interrupted.")
    except Verdict as raised:
        verdict = raised
    except OSError:
        raise  # The output failed, so a receipt cannot follow it.
    except Exception as error:
        verdict = degraded("internal_error", f"The adapter has a bug ({type(error).__name__}).")
    reads_journal = bool(command and command.reads_journal)
    return show(record(name or program, verdict, reads_journal=reads_journal), arguments)


def _show_help(program: str, page: str, group: Sequence["Command"] = ()) -> int:
    from agent_mail_adapter.cli import help

    print(help.listing(program, group) if group else help.first_page(program, page or help.PAGE))
    return 0


def run_process(
    program: str = "ama",
    page: str = "",
    commands: Mapping[str, "Command"] | None = None,
    caller: "Caller | None" = None,
) -> NoReturn:
    """Run this process's command line, and exit with its status."""
    gc.disable()  # Imports make no garbage, and looking for it is a tenth of a cold call.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        try:
            status = dispatch(sys.argv[1:], program, page, commands)
        except SystemExit as ending:
            if not isinstance(ending.code, int):
                raise
            status = ending.code  # After --help, whose output can fail as any other can.
        sys.stdout.flush()
    except BrokenPipeError:
        status = 128 + 13
    except OSError as error:
        from agent_mail_adapter.models.outcome import Outcome

        status = Outcome.DEGRADED.exit_status
        with suppress(OSError):
            print(f"{program}: {error}; any receipt is in `ama audit list`.", file=sys.stderr)
    with suppress(OSError):
        sys.stderr.flush()
    _leave(status, caller)


def _leave(status: int, caller: "Caller | None" = None) -> NoReturn:
    """End the process. Everything is closed by now, and tearing the interpreter down is slow."""
    if caller:
        caller.end(status)
    os._exit(status)


def _is_firing(arguments: Sequence[str]) -> bool:
    """Tell whether a line of `ama hook` judges an edit. In doubt it does, and so fails closed."""
    if "settings" in arguments[:1]:
        return False
    if _HELP.isdisjoint(arguments):
        return True
    with suppress(Exception):
        from agent_mail_adapter.hooks.command import EVENT, HOOK, parser

        return not parser(EVENT if "event" in arguments[:1] else HOOK).asks_for_help(arguments)
    return True


def report_death() -> NoReturn:
    """Report that the resident's worker died with the command, which is not run again unasked."""
    from agent_mail_adapter.cli.table import COMMANDS
    from agent_mail_adapter.console.output import show
    from agent_mail_adapter.engine.run import record
    from agent_mail_adapter.models.outcome import degraded

    name = _command_in(sys.argv[1:], COMMANDS)
    verdict = degraded("interrupted", "The command was killed in the resident; run `ama status`.")
    reads_journal = bool(name and COMMANDS[name].reads_journal)
    _leave(show(record(name or "ama", verdict, reads_journal=reads_journal), sys.argv[1:]))


def main(read_already: bytes = b"", waited: float = 0, caller: "Caller | None" = None) -> NoReturn:
    """Run `ama`. A resident that did not answer took `read_already`, and `waited` seconds."""
    first, rest = sys.argv[1:2], sys.argv[2:]
    if first != ["run"]:  # Its child must get the caller's environment.
        # Pydantic's search for plugins reads the metadata of every installed package.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    if sys.argv[1:4] == ["hook", "wait", "--client"]:
        from agent_mail_adapter.hooks.dispatch import await_wake

        await_wake(rest)
        _leave(0)
    # Before any other import: a hook that crashes lets the edit through.
    if first == ["hook"] and _is_firing(rest):
        gc.disable()
        from agent_mail_adapter.hooks.supervisor import supervise

        supervise(rest, read_already, waited, caller)
    if first == ["serve"] and not rest:  # As clients start it in every folder.
        from agent_mail_adapter.serve.idle import serve_if_idle

        if serve_if_idle():
            os._exit(0)
    run_process(caller=caller)
