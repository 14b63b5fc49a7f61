"""DeepSpeed, the step that it runs, and the optimisers."""
