"""dstrain."""
