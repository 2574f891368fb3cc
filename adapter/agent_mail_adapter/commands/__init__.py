"""The `ama` program: its entry point, and the table of its commands."""
