"""The loop, the DeepSpeed engine, optimisers and checkpoints."""
