"""Runs the examples in the docs and in docstrings."""

import doctest
import os
import pathlib
import re
import shlex
import subprocess
import sys

import pytest

from lingo.cli import main
from lingo.config import params
from lingo.core import nested_map
from lingo.layers import builder

_ROOT = pathlib.Path(__file__).parents[1]
_PAGES = [_ROOT / 'README.md', *sorted(_ROOT.glob('docs/*.md'))]
_EXAMPLE = re.compile(r'^```(sh|python)\n(.*?)^```', re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
  'page', [p for p in _PAGES if _EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
  """Fenced `sh` and `python` blocks run in order. Other blocks only illustrate."""
  path = f'{os.path.dirname(sys.executable)}{os.pathsep}{os.environ["PATH"]}'
  blocks = _EXAMPLE.findall(page.read_text())
  (tmp_path / 'example.py').write_text(
    '\n'.join(code for kind, code in blocks if kind == 'python')
  )
  script = ''.join(code for kind, code in blocks if kind == 'sh') + 'python example.py'
  done = subprocess.run(
    ['bash', '-eo', 'pipefail', '-c', script],
    cwd=tmp_path,
    env=os.environ | {'PATH': path},
    capture_output=True,
    text=True,
  )
  assert done.returncode == 0, done.stderr


def test_commands_that_only_illustrate_have_real_flags():
  text = ''.join(page.read_text() for page in _PAGES).replace('\\\n', '')
  commands = re.findall(r'^(?: {4}|\$ )?lingo ([a-z-]+) (--.*)', text, re.MULTILINE)
  assert len(commands) > 20
  for name, flags in (x for x in commands if x[0] != 'harness'):
    parser = main.Parser(prog=f'lingo {name}', allow_abbrev=False)
    main._Module(name).AddArguments(parser)
    parser.Parse(shlex.split(re.split(r' [|<>&#]', flags)[0]))


@pytest.mark.parametrize('page', _PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
  for target, anchor in re.findall(
    r'\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)', re.sub('`[^`\n]*`', '', page.read_text())
  ):
    file = page.parent / target if target else page
    assert file.exists(), target
    if anchor:
      headings = re.findall(r'^#+ (.*)', file.read_text(), re.MULTILINE)
      assert anchor in [
        re.sub(r'[^\w -]', '', h).lower().replace(' ', '-') for h in headings
      ]


@pytest.mark.parametrize('module', [params, nested_map, builder])
def test_docstring_examples(module):
  failed, attempted = doctest.testmod(module)
  assert attempted and not failed
