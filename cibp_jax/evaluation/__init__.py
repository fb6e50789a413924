"""Statistics on arrays and callables. Usable without any of this package's models."""
