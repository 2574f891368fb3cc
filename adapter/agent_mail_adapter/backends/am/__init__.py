"""The `am` command as a backend."""
