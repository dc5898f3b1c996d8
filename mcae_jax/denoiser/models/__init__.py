"""The model of independent rows, stage by stage."""
