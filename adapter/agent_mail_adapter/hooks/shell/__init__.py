"""Predicts what a shell command will write or discard, so that it can be stopped beforehand.

This is a courtesy for common, destructive commands. Whatever it misses is seen on disk afterwards.
"""
