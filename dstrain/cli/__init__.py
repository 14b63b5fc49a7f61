"""Arguments in, a library call, messages out."""
