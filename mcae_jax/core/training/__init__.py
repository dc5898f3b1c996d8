"""The trainer, which knows only `loss(params, batch, key) -> (scalar, metrics)`."""
