"""The ways to run a step's gradients: in parts, on replicas, on workers, in stages."""
