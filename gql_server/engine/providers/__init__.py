"""A folder for each way to reach a model or an outside agent. `interface.py` is what they share."""
