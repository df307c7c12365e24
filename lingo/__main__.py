"""`python -m lingo` is the `lingo` command."""

import sys

from lingo.cli import main

sys.exit(main.Main())
