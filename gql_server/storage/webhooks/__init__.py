"""Records, signs and sends webhook events."""
