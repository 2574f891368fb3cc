"""`ama serve`: the operations as MCP tools, on standard input and output."""
