"""Sending once, reading, acknowledging, and who may write to whom."""
