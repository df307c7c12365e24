"""Gradients, their reduction and the update: pure functions of a state and a batch."""
