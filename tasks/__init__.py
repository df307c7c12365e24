"""Models and their inputs, a package per field. Hyperparameters live in `params`."""
