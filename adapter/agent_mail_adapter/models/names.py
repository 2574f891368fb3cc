"""Agents' names. The servers ignore their letter case, and so must every comparison."""

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]*"
LONGEST_NAME = 128


def name_key(name: str) -> str:
    """Return the one form of all spellings of a name, for sets and mappings."""
    return name.lower()


def same_name(one: str, other: str | None) -> bool:
    return other is not None and name_key(one) == name_key(other)
