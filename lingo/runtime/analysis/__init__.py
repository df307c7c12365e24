"""What the commands that study a model or a run measure."""
