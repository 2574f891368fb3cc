"""Products and build slots, which only some servers have."""
