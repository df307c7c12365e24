"""`TrainState`, and where one comes from: initial values, a checkpoint, other weights."""
