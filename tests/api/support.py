"""Runs a command line in this process."""

import shlex
from contextlib import suppress
from contextvars import copy_context

from agent_mail_adapter.admin import command as admin
from agent_mail_adapter.cli import table
from agent_mail_adapter.cli.main import dispatch

PROGRAMS = {"ama": table.COMMANDS, "ama-admin": admin.COMMANDS}


def printed(line, capfd):
    program, *arguments = shlex.split(line)
    with suppress(SystemExit):
        copy_context().run(dispatch, arguments, program, "", PROGRAMS[program])
    return "".join(capfd.readouterr())
