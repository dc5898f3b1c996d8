"""The shipped YAML configs, installed as `mcae_jax.configs`."""
