import re
from contextlib import closing

from agent_mail_adapter.state import database
from tests.support.team import ends

A = "def a():\n    return 1\n"
BLUES = f"{A}\n\ndef blue():\n    return 'blue'\n"
FILES = {"a.py": A, "b.py": "b = 1\n", "CHANGELOG.md": "# Changes\n", ".gitignore": "*.log\n"}
IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "Test", "EMAIL": "test@example.invalid"}.items()
}


def script(code):
    """Make a command whose writes nobody can foresee."""
    return f"python3 -IS - <<'E'\nimport os, pathlib\n{code}\nE"


def script_writing(name, text):
    return script(f"pathlib.Path({name!r}).write_text({text!r})")


def let_pass(team, seconds):
    """Make all that the hooks have noted about agents and their tools this much older."""
    with closing(database.connect(str(team.home))) as connection:
        connection.execute("UPDATE activity SET until = max(0, until - ?)", [seconds])
        connection.execute("UPDATE steps SET asked = asked - ?1, began = began - ?1", [seconds])


def claims(team):
    """Ask as an outsider who has which file of the main checkout."""
    found = team.client().check(["**"], require="unclaimed").conflicts
    return sorted((each.reservation.agent, each.reservation.path) for each in found)


def content_of_copy(team, id_):
    file = team.folder / f"copy-{id_}"
    if not file.exists():
        ends(team.client().saved_restore(id=id_, to=str(file)))
    return file.read_bytes()


def offered(team, told):
    """Get back each copy that a notice names."""
    return [content_of_copy(team, int(id_)).decode() for id_ in re.findall(r"copy (\d+)", told)]
