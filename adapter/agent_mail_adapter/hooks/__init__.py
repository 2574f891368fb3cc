"""The hooks that coding clients run at each step of an agent, and the git guard."""
