"""What the `mcae` commands do: from a config to a trained model and its report."""
