"""This package's rows of the operation table."""

from agent_mail_adapter.operations.row import Operation

ROWS: tuple[Operation, ...] = ()
