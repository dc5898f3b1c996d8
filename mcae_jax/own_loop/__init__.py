"""What is worked out from the rows before a user's own training loop starts."""
