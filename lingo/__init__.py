"""An exactly reproducible experiment framework for TensorFlow."""
