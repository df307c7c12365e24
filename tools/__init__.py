"""Stand-alone converters and inspectors: `python -m lingo.tools.NAME --help`."""
