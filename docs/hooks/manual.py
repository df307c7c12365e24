"""MkDocs hooks that write the reference from the code, and link the other pages to it."""

import collections
import functools
import pathlib
import posixpath
import re
import sys
from typing import Any

import lingo
from lingo import startup

startup.ImportTensorFlow()
# The reference describes what tests/surface.py promises to keep.
sys.path.append(str(pathlib.Path(__file__).parents[2] / 'tests'))

import api_pages  # noqa: E402
import catalogues  # noqa: E402
import markup  # noqa: E402
import surface  # noqa: E402

_Api = functools.cache(api_pages.Api)
# Fenced code, headings and links are matched only so that they are passed over.
_MENTION = re.compile(r'^```.*?^```|^#[^\n]*|\[[^\]\n]*\]\(|`([^`\n]+)`', re.M | re.S)


@functools.cache
def Pages() -> dict[str, str]:
  """The Markdown of each generated page, by its name in `reference/`."""
  lists = {
    'commands': catalogues.Commands(),
    'experiments': catalogues.Experiments(),
    'families': catalogues.Families(_Api()),
  }
  return {name: markup.Join(blocks) for name, blocks in lists.items()} | _Api().Pages()


@functools.cache
def _Addresses() -> dict[str, str]:
  """Where the reference has each thing that a page may name without doubt."""
  found = {f'`{name}`': f'{name}.md' for name in Pages() if name.startswith('lingo.')}
  found |= {f'`{x}`': f'commands.md#{catalogues.Anchor(x)}' for x in surface.Parsers()}
  found |= {f'`{x}`': f'experiments.md#{x}' for x in catalogues.BuiltInExperiments()}
  homes = collections.defaultdict(list)
  for home in _Api().homes.values():
    parts = home.split('.')
    for start in range(len(parts) * (parts[1] != 'compat')):
      homes['.'.join(parts[start:])].append(home)
  for name, (home, *others) in homes.items():
    # A lone word, such as `Score`, is as often a method or another library's class.
    is_ours = name in lingo.__all__ or '.rewrites.' in home
    if not others and (is_ours or re.search(r'\.|\w[A-Z]', name)):
      found[f'`{name}`'] = api_pages.Address(home)
  return found


def on_config(config: Any) -> None:
  (section,) = (item['Reference'] for item in config.nav if 'Reference' in item)
  packages = [f'reference/{name}.md' for name in Pages() if name.startswith('lingo')]
  section.append({'API and fields': packages})


def on_files(files: Any, config: Any) -> None:
  from mkdocs.structure.files import File

  for name, content in Pages().items():
    files.append(File.generated(config, f'reference/{name}.md', content=content))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
  """Links a name to its entry, where a page first mentions it."""
  if page.file.generated_by:
    return markdown
  folder = posixpath.relpath('reference', posixpath.dirname(page.file.src_uri) or '.')
  left = dict(_Addresses())

  def Linked(match: re.Match[str]) -> str:
    address = left.pop(match[0], None)
    return f'[{match[0]}]({folder}/{address})' if address else match[0]

  return _MENTION.sub(Linked, markdown)
