"""The entry point of `ama-admin`: a separate executable, so that allowing `ama` never allows it."""

from typing import NoReturn

from agent_mail_adapter.admin import cli
from agent_mail_adapter.admin.table import OPERATIONS
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.commands import completion
from agent_mail_adapter.commands.main import run_process

_INTRODUCTION = """\
`ama-admin setup` protects the agents in a repository, and is the place to start. The rest looks
after an Agent Mail root. Each operation needs a grant of its own: `ama-admin grant OPERATION
[options] --by NAME` prints one, and `ama-admin OPERATION [the same options] --grant TOKEN` spends
it. With --preview an operation only shows what it would touch, and needs none. Commands take
--project ABS (or $AMA_PROJECT), --timeout SECONDS and --json."""

COMMANDS = {
    name: Command(name, row.summary, row.example, cli.parser, cli.main)
    for name, row in OPERATIONS.items()
}
COMMANDS["completion"] = completion.command_for("ama-admin", COMMANDS)


def main() -> NoReturn:
    run_process("ama-admin", _INTRODUCTION, COMMANDS)


if __name__ == "__main__":
    main()
