"""The outcomes that the manual allows for each code."""

import re
from pathlib import Path

_PAGE = (Path(__file__).resolve().parents[2] / "docs/codes.md").read_text("utf-8")
ROWS = re.findall(r"(?m)^\| `(\w+)` \|(.*?)\|", _PAGE)
CODES = {code: set(re.findall(r"\w+", outcomes)) for code, outcomes in ROWS}
