"""From files and built-in sets to one checked Dataset and its splits."""
