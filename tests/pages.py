"""The pages of the manual, and the examples in them."""

import pathlib
import re
import runpy

ROOT = pathlib.Path(__file__).parents[1]
DOCS = ROOT / 'docs'
ALL = [ROOT / 'README.md', *sorted(DOCS.rglob('*.md'))]


def Blocks(text, kind):
  return re.findall(rf'^```{kind}\n(.*?)^```', text, re.DOTALL | re.MULTILINE)


def RunSection(page, heading, folder):
  """Runs the `python` blocks of a section in this process, and returns their globals."""
  sections = (DOCS / page).read_text('utf-8').split('\n## ')
  (section,) = (x for x in sections if x.startswith(f'{heading}\n'))
  (script := folder / 'example.py').write_text(''.join(Blocks(section, 'python')))
  return runpy.run_path(str(script))
