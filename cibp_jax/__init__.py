"""Find, measure and remove confounders in deep models."""

__version__ = "0.1.0"
