"""Every option, with its type, default, bounds and help. Imports nothing heavy, so that flags parse at once."""
