"""The queue of runs: sends, leases, interrupts, subagents and hand-offs."""
