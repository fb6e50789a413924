"""Runs trained models over held-out rows and evaluates what comes out."""
