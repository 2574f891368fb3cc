"""Which ledger a repository has, who its agents are, and what git shows of it."""
