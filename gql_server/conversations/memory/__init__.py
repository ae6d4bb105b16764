"""What lasts from one session to the next: notes on an owner, and the search of their sessions."""
