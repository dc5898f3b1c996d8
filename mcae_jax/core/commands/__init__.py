"""What the command lines share. It imports nothing slow, so that `--help` is quick."""
