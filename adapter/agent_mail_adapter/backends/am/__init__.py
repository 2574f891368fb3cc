"""The `am` command as a backend."""

AWAITED = "awaited:"
"""Starts the fingerprint of a ledger that was bound before `am` had made it."""
