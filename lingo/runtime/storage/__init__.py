"""The run directory, checkpoints and history: bytes on disk, and no model."""
