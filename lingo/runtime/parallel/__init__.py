"""What runs a step: one device, replicas, a pipeline or a mesh."""
