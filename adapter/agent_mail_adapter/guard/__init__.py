"""The git guard as it runs in a hook. Installing and removing it belong to admin."""
