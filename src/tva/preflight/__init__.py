"""Before a study runs: what would stop it, and what it will cost."""
