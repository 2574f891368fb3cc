"""Trial merges between checkouts: what would conflict, and what one of them lacks."""
