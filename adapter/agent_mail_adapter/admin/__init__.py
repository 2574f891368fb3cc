"""Operations that need a grant. Coordination code cannot import this package."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_mail_adapter.admin.client import Admin

__all__ = ["Admin"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from agent_mail_adapter.admin.client import Admin

    return Admin
