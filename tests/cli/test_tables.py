import subprocess
import sys

import pytest

from agent_mail_adapter.cli.table import COMMANDS
from agent_mail_adapter.table import OPERATIONS


@pytest.mark.parametrize("table", [OPERATIONS, COMMANDS], ids=["operations", "commands"])
def test_a_table_lists_exactly_what_each_loader_declares(table):
    declared = {row.name: load for load in table.loaders.values() for row in load()}
    assert declared == table.loaders


def test_a_command_loads_the_operations_of_no_other_subject():
    program = (
        "import sys; from agent_mail_adapter.cli.table import COMMANDS\n"
        "COMMANDS['send']; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    edges = [name for name in loaded if name.endswith(".operations")]
    assert edges == ["agent_mail_adapter.mail.operations"]
