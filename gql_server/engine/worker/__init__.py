"""Claims runs from the queue, and runs the agent loop for each."""
