import pytest

from tests.cli.shells import CASES, generated, typing_in

SOURCED = "autoload compinit; compinit -uD; source ../script"


@pytest.mark.parametrize(("shell", "load"), [("zsh", None), ("zsh", SOURCED), ("fish", None)])
def test_tab(shell, load, tmp_path):
    with typing_in(shell, generated(shell), tmp_path, load=load) as tab:
        assert {typed: tab(typed) for typed in CASES} == CASES
