"""Work under a lease: `ama run`, and `holding` in Python."""
