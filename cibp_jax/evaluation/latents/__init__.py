"""What the codes of a VAE hold, measured on held-out rows."""
