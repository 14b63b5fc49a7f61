"""Wikipedia and monolingual text in, clean sentences out."""
