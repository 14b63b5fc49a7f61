"""Typed settings, and the recipes and DeepSpeed files that ship with dstrain."""
