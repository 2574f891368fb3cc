"""The `am` command as a backend."""

AWAITED = "awaited:"
"""Starts the fingerprint of a ledger that was bound before `am` had made it."""
FIRST_SEEN = "ledger_first_seen"
"""Where memory keeps the real fingerprint of such a ledger, once it is made."""
