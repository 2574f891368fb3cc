"""The entry point of `ama`. It gives the command to the resident if one runs, and else runs it."""

import sys
import time

from agent_mail_adapter.cli.import_path import prefer_installed_modules


def main() -> None:
    prefer_installed_modules()

    from agent_mail_adapter.cli.resident_link import (
        hand_over,
        hand_over_hook,
        is_hook,
        resident_for,
    )

    arguments, began = sys.argv[1:], time.monotonic()
    read_already, has_died = b"", False
    if connection := resident_for(arguments):
        if is_hook(arguments):
            read_already = hand_over_hook(connection)
        else:
            has_died = hand_over(connection)
        connection.close()
    waited = time.monotonic() - began

    from agent_mail_adapter.cli.main import main as run_here
    from agent_mail_adapter.cli.main import report_death

    if has_died:
        report_death()
    run_here(read_already, waited)
