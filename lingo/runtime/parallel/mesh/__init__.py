"""A model whose weights are sharded over a mesh of devices."""
