"""Draws the README's picture from a real run of `ama demo`: python scripts/draw_demo.py"""

import io
import os
import subprocess
import sys
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.terminal_theme import DIMMED_MONOKAI
from rich.text import Text

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "demo.svg"
COLUMNS = 100
FIRST, BEYOND = "1. An edit", "$ ama conflicts"
"""The picture begins with the line that starts with one, and ends before the other."""


def played():
    env = os.environ | {"COLUMNS": str(COLUMNS), "FORCE_COLOR": "1", "TERM": "xterm"}
    demo = [sys.executable, "-m", "agent_mail_adapter", "demo"]
    done = subprocess.run(demo, env=env, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    return [Text.from_ansi(line) for line in done.stdout.splitlines()]


def line_number(lines, start):
    return next(number for number, line in enumerate(lines) if line.plain.startswith(start))


def drawn(lines):
    screen = Console(file=io.StringIO(), record=True, width=COLUMNS)
    for line in lines:
        line.rstrip()
        screen.print(line)
    # Rich's template loads a font from the web, which a page that shows an image cannot do.
    head, _, rest = CONSOLE_SVG_FORMAT.partition("@font-face")
    template = head + rest[rest.index(".{unique_id}-matrix") :]
    template = template.replace("Fira Code", "Menlo, Consolas, DejaVu Sans Mono")
    return screen.export_svg(
        title="ama demo", theme=DIMMED_MONOKAI, code_format=template, unique_id="demo"
    )


if __name__ == "__main__":
    lines = played()
    shown = lines[line_number(lines, FIRST) : line_number(lines, BEYOND)]
    PICTURE.write_text(drawn(shown), "utf-8")
