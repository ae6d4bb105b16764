"""The record of model calls, with their prices, daily sums and budgets."""
