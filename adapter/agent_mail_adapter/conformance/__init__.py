"""Trying the guarantees on a user's own server or `am`, through the public client."""
