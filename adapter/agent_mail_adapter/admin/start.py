"""The entry point of `ama-admin`: a separate executable, so that allowing `ama` never allows it."""

import sys

from agent_mail_adapter.admin import PAGE
from agent_mail_adapter.cli.import_path import prefer_installed_modules


def main() -> None:
    prefer_installed_modules()
    if sys.argv[1:] in (["--help"], ["-h"]):
        from agent_mail_adapter.cli.main import run_process

        run_process("ama-admin", PAGE, {})

    from agent_mail_adapter.admin import command

    command.main()
