"""Studies: stages and their order, reports, and plans."""
