"""Users' files in, clean sentences out."""
