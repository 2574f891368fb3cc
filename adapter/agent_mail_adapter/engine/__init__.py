"""How any call runs: validating, taking turns, logging writes, and ending in one receipt."""
