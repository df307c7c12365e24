"""Signatures, exports and `Predictor`."""
