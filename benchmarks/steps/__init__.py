"""One worker for each framework that `train_step.py` times."""
