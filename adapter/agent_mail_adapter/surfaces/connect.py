"""Opens the surface that a binding names. Only that surface's code is loaded."""

from collections.abc import Sequence

from agent_mail_adapter.model.clock import Deadline
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.memory import Memory
from agent_mail_adapter.surfaces.protocol import Surface


def open_surface(
    binding: Binding, deadline: Deadline, memory: Memory, bindings: Sequence[Binding]
) -> Surface:
    from agent_mail_adapter.surfaces.mcp.surface import McpSurface

    return McpSurface(binding, deadline, memory)
