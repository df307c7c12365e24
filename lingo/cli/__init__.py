"""The `lingo` command: a file for each of its commands."""

__all__: list[str] = []
