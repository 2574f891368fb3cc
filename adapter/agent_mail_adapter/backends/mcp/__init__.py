"""Agent Mail through its MCP tools, over HTTP."""
