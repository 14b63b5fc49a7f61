"""Attention's kernels. Each has a `forward` and a `backward` with the same arguments."""
