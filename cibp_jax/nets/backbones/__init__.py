"""Pretrained picture networks in JAX, read from the files that the Hugging Face Hub holds."""
