"""A real Agent Mail server on a throwaway root, for the demo and for tests."""

from agent_mail_adapter.sandbox.environment import Release, SandboxError
from agent_mail_adapter.sandbox.server import Sandbox

__all__ = ["Release", "Sandbox", "SandboxError"]
