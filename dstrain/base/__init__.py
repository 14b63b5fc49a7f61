"""Errors, messages, files, languages and seeds: what every other package may use."""
