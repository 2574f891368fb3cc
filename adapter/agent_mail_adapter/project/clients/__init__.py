"""The coding clients: how they differ, and what set-up has put into their settings."""
