"""The cellwise stage."""
