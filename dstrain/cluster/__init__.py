"""Starting ranks, and the signals that stop them."""
