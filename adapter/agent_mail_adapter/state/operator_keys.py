"""Each storage root's operator key: its hash, and the name of the variable that holds it."""

import json
import os

from agent_mail_adapter.model.outcome import refused

FORMAT = 1
FILE = "operator-keys.json"

Keys = dict[str, dict[str, str]]
"""`variable`, `hash` and `salt`, by storage root."""


def key_variables(home: str) -> set[str]:
    """The variables that hold an operator key, for any root."""
    return {key["variable"] for key in load(home).values()}


def load(home: str) -> Keys:
    path = os.path.join(home, FILE)
    try:
        with open(path, "rb") as file:
            stored = json.load(file)
        if stored["format"] != FORMAT:
            raise refused("newer_state", f"{path} is from a newer release; upgrade the adapter.")
        fields = ("variable", "hash", "salt")
        return {root: {f: str(key[f]) for f in fields} for root, key in stored["roots"].items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise refused("damaged_state", f"{path} cannot be read ({error}); restore it.") from None
