"""The run folder and its typed records."""
