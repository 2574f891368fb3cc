"""Operations that need a grant. Coordination code cannot import this package."""

TYPE_CHECKING = False  # This loads before `ama-admin` has put a project's PYTHONPATH last.
if TYPE_CHECKING:
    from typing import Any

    from agent_mail_adapter.admin.client import Admin

__all__ = ["Admin"]

PAGE = """\
Set up a team of coding agents in a git repository, and look after it.

every day:
  setup            Protect this repository's agents. --undo takes it back.
  pause            Let every edit and commit pass for a time, such as 10m.
  resume           End a pause now.
  evict            Free the files of a dead or hung agent.

more, by job:
  the team         retire-agent, guard-install, guard-uninstall
  the mailbox      backup, restore, repair, reset, recover
  moving, ending   rebind, unbind, prune
  programs         set-key, grant, completion

At a terminal, a command shows its plan and asks you; --preview only shows it.
A program needs a grant instead: see `ama-admin grant --help`."""
"""The first page of `ama-admin --help`. It is here so that showing it loads no operation."""


def __getattr__(name: str) -> "Any":
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agent_mail_adapter.admin.client import Admin

    return Admin


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
