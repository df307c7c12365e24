"""Experiments that tag words."""
