"""A backend translates between the rules and one way of reaching Agent Mail."""
