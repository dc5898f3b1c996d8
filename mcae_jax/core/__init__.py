"""What every method stands on. It imports nothing else of ours."""
