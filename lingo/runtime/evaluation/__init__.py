"""Scores and decodes data sets."""
