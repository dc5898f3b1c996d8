"""The manifold stage, which also embeds the rows."""
