from agent_mail_adapter.cli.completion import script
from agent_mail_adapter.cli.table import COMMANDS
from tests.cli.shells import CASES, generated, typing_in
from tests.support.team import ama, ends


def test_tab_in_bash(tmp_path):
    with typing_in("bash", generated("bash"), tmp_path) as tab:
        assert {typed: tab(typed) for typed in CASES} == CASES


def test_another_program_completes_its_own_commands(tmp_path):
    text = script("bash", "ama-admin", {"grant reset": COMMANDS["doctor"]})
    with typing_in("bash", text, tmp_path, "ama-admin") as tab:
        assert tab("ama-admin g\tr\t--pro") == "ama-admin grant reset --project"
        assert tab("ama-admin rele") == "ama-admin rele"


def test_an_unknown_shell_is_invalid():
    assert "bash, zsh, fish" in ends(ama("completion", "tcsh"), "invalid").summary
