"""Agents' uncommitted work as it is seen on disk, its saved copies, and the claims that follow."""
