"""Requests, receipts and outcomes: the values that cross the public boundary."""
