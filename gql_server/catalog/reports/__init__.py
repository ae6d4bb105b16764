"""How each version of an agent does: sums for reports, labels, and the watch over rollouts."""
