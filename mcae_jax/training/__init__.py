"""The trainer: state, step, feeds, loop and checkpoints."""
