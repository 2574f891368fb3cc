"""`ama hook`: the edit hook of Claude Code, Codex and Gemini CLI."""
