"""The public functions. The commands are thin wrappers over them."""
