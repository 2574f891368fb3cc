"""Who held which paths in which worktree, and what git shows of their work."""
