"""Reserving, checking, keeping and releasing paths."""
