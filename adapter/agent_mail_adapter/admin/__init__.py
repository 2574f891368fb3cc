"""Operations that need a grant. Coordination code cannot import this package."""

TYPE_CHECKING = False  # This loads before `ama-admin` has put a project's PYTHONPATH last.
if TYPE_CHECKING:
    from typing import Any

    from agent_mail_adapter.admin.client import Admin

__all__ = ["Admin"]


def __getattr__(name: str) -> "Any":
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agent_mail_adapter.admin.client import Admin

    return Admin


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
