"""The one training loop, its placement on devices and its checkpoints. Knows no method by name."""
