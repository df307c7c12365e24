"""A model cut into stages, each on its own device."""
