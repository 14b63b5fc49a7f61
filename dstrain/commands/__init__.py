"""The commands, each joining the parts below it."""
