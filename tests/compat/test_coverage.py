import functools
import importlib
import re

from lingo.compat import _refusals


def _Exists(dotted):
  module, *names = dotted.split('.')
  try:
    found = importlib.import_module(f'lingo.compat.{module}')
    found = functools.reduce(getattr, names, found)
  except (ImportError, AttributeError):
    return False
  return not (isinstance(found, type) and issubclass(found, _refusals.LeftOut))


def test_most_uses_of_lingvos_names_in_its_tasks_are_covered(shared_data):
  text = (shared_data.parent / 'lingvo-reference/MISSING.md').read_text()
  text = text[text.index('The 60 most-used') : text.index('tf.* names')]
  uses = {name: int(n) for name, n in re.findall(r'(\w+\.\w+) (\d+)', text)}
  lacking = sum(n for name, n in uses.items() if not _Exists(name))
  assert sum(uses.values()) > 300 and lacking <= 0.05 * sum(uses.values())
