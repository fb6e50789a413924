"""Host NumPy on arrays: linear fits, erasers and searches for factors."""
