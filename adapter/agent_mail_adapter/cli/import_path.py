"""Keeping a project's PYTHONPATH from replacing the modules that the commands need."""

import os
import sys


def _named_folders() -> list[str]:
    named = "" if sys.flags.ignore_environment else os.environ.get("PYTHONPATH")
    return [os.path.abspath(folder) for folder in named.split(os.pathsep)] if named else []


def needed_pythonpath() -> str:
    """Return PYTHONPATH if this package itself was found through it, and else nothing."""
    folder = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    return os.environ["PYTHONPATH"] if folder in _named_folders() else ""


def prefer_installed_modules() -> None:
    """Search the folders of PYTHONPATH last."""
    if not needed_pythonpath():
        sys.path.sort(key=_named_folders().__contains__)
