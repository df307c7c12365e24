"""Registered experiments: hyperparameters, no logic."""
