"""The admin operations. No coordination front end reads this table."""

from typing import Any

from agent_mail_adapter.admin.keys import SetKeyRequest, set_key
from agent_mail_adapter.admin.operations import GRANTED, granting
from agent_mail_adapter.admin.setup.run import SetupRequest, set_up
from agent_mail_adapter.admin.setup.undo import UndoTerms, plan_undo
from agent_mail_adapter.engine.operation import OnSite, Operation

SETUP = Operation(
    "setup",
    SetupRequest,
    set_up,
    "Bind this repository, and protect the agents of each coding client in it.",
    "ama-admin setup",
)
GRANT_SETUP = granting("setup", UndoTerms, plan_undo, "--undo", "setup --undo")
_SET_KEY = Operation(
    "set-key",
    SetKeyRequest,
    OnSite(set_key),
    "Store the hash of the operator key, which makes grants without a terminal.",
    "ama-admin set-key --key-env AMA_OPERATOR_KEY",
)

_ROWS: list[Operation[Any]] = [SETUP, _SET_KEY, *GRANTED.values(), GRANT_SETUP]
OPERATIONS = {row.name: row for row in _ROWS}
