"""Meshes: XLA's partitioner and JAX's runtime. Only `sharding` imports without JAX."""
