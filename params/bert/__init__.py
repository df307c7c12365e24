"""Experiments that start from BERT."""
