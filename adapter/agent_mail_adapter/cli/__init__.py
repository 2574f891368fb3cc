"""The `ama` program: its entry point, its commands and the resident."""
