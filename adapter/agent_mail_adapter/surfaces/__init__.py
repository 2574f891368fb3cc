"""Surfaces translate between the rules and one way of reaching Agent Mail."""
