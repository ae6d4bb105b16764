"""What a tenant sets up and its conversations refer to: agents, knowledge, files, budgets and keys."""
