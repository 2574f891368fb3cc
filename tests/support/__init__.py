"""Real servers, and a proxy that makes them fail."""
