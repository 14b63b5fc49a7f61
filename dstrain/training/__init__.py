"""The loop and validation."""
