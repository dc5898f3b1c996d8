"""Units, gaps, jumps and clipping."""
