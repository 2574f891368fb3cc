import ast
import re
import subprocess
import sys
from pathlib import Path

import agent_mail_adapter
from agent_mail_adapter.models.outcome import Outcome
from tests.support.codes import CODES, ROWS

SOURCE = Path(agent_mail_adapter.__file__).parent
CHECKOUT = Path(__file__).parents[2]
FOR_NO_CALL = ("typed",)
PRELUDE = [
    "from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, ok, refused",
    "from agent_mail_adapter.models.receipt import Pending",
    "from agent_mail_adapter.engine.operation import WithRepository, WithServer, Operation",
    "from agent_mail_adapter.models.request import AgentRequest, Request",
    "from agent_mail_adapter.engine.local_context import LocalContext",
    "from agent_mail_adapter.engine.server_context import ServerContext",
    'def agents(context: ServerContext, request: Request) -> Verdict: return ok("Done.")',
    'def status(local: LocalContext, request: AgentRequest) -> Verdict: return ok("Done.")',
]
RIGHT = [
    'ok("Done.", code="extended", made=[1], observed=["Seen."])',
    'refused("not_bound", "No.", pending=[{"message": 1, "recipient": "BlueLake"}])',
    'degraded("timeout", "Late.", pending=[Pending(message=1, recipient="BlueLake")])',
    'Verdict(Outcome.CONFLICT, "overlap", "Held.", conflicts=None)',
    'Operation("status", AgentRequest, WithRepository(status))',
    'Operation("agents", Request, WithServer(agents))',
]
WRONG = [
    'ok("Done.", code="extnded")',
    'refused("unbound", "No.")',
    'degraded("time_out", "Late.")',
    'Verdict(Outcome.CONFLICT, "overlaps", "Held.")',
    'ok("Done.").code == "extnded"',
    'ok("Done.", maid=[1])',
    'refused("not_bound", "No.", made=["1"])',
    'degraded("timeout", "Late.", observed="Seen.")',
    'Verdict(Outcome.CONFLICT, "overlap", "Held.", conflict=[])',
    'ok("Done.", pending=[{"message": 1}])',
    'ok("Done.", pending=[{"message": 1, "recipient": "BlueLake", "tread": "bd-1"}])',
    'ok("Done.", checks=[Pending(message=1, recipient="BlueLake")])',
    'Operation("status", Request, WithRepository(status))',
    'Operation("status", AgentRequest, status)',
    'Operation("agents", Request, WithRepository(agents))',
    '(Operation("status", AgentRequest, WithRepository(status)),'
    ' Operation("a", Request, WithRepository(status)))',
]


def test_an_unknown_code_a_wrong_field_and_a_wrong_handler_fail_mypy(tmp_path):
    calls = tmp_path / "calls.py"
    lines = [*PRELUDE, *RIGHT, *WRONG]
    calls.write_text("\n".join(lines))
    mypy = [sys.executable, "-m", "mypy", calls]
    report = subprocess.run(mypy, cwd=CHECKOUT, capture_output=True, text=True).stdout
    failed = {int(number) for number in re.findall(r"calls\.py:(\d+): error", report)}
    assert [lines[number - 1] for number in sorted(failed)] == WRONG, report


def test_every_code_is_in_the_table_once_and_is_used():
    assert len(CODES) == len(ROWS)
    assert set().union(*CODES.values()) <= set(Outcome)
    strings = {
        node.value
        for path in SOURCE.rglob("*.py")
        if path.stem not in FOR_NO_CALL
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant)
    }
    assert CODES.keys() - strings == set()


def test_no_operation_loads_the_types():
    load = (
        "import sys; from agent_mail_adapter.table import OPERATIONS\n"
        "list(OPERATIONS.values())\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", load], text=True).split()
    assert "agent_mail_adapter.models.outcome" in loaded
    assert not {f"agent_mail_adapter.models.{name}" for name in FOR_NO_CALL} & set(loaded)


def test_the_rules_load_no_pydantic():
    subjects = "backends coding_clients mail patterns products project reservations state work"
    edges = ("operations", "holding", "callers")
    files = (path for name in subjects.split() for path in (SOURCE / name).rglob("*.py"))
    rules = [path.relative_to(SOURCE.parent) for path in files if path.stem not in edges]
    load = "".join(f"import {'.'.join(path.with_suffix('').parts)}\n" for path in rules)
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{load}import sys; print(*sys.modules)"]
    )
    assert b"agent_mail_adapter.reservations.reserve" in loaded
    assert b"pydantic" not in loaded
