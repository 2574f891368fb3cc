"""Each storage root's operator key: its hash, and the name of the variable that holds it."""

from typing import Any

from agent_mail_adapter.state import documents

FORMAT = 1
FILE = "operator-keys.json"

Keys = dict[str, dict[str, str]]
"""`variable`, `hash` and `salt`, by storage root."""


def key_variables(home: str) -> set[str]:
    """Name the variables that hold an operator key, for any root."""
    return {key["variable"] for key in load(home).values()}


def load(home: str) -> Keys:
    def parse(stored: Any) -> Keys:
        fields = ("variable", "hash", "salt")
        return {root: {f: str(key[f]) for f in fields} for root, key in stored["roots"].items()}

    return documents.read(home, FILE, FORMAT, parse, "run `ama-admin set-key`") or {}
