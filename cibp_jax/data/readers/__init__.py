"""Readers of tables, arrays, pictures, volumes and signals."""
