"""Other tools' models."""
