"""English prose and Python code from the standard library, with no download.

`PythonDocsSource` is a data source like any other:

    def Source(kinds, **fields):
      return PythonDocsSource.Params().Set(file_pattern=kinds, holdout=0.03, **fields)

    train = data.CurriculumDataSource.Params().Set(
      sub=[Source('prose'), Source('prose,code', weights=[0.7, 0.3])], boundaries=[200]
    )
    dev = Source('prose', read_holdout=True)

'prose' has a paragraph on each line, from `pydoc_data.topics` and from docstrings.
'code' is modules without their docstrings, so the two share no text. Modules are
parsed, never imported. Both files are written to the cache when they are first read,
and depend only on the version of Python.
"""

import ast
import dataclasses
import functools
import hashlib
import pathlib
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator

from lingo import cache, config, data, errors, eviction, fs
from lingo.data import base_source, files

_KINDS = ('prose', 'code')
_SOURCE_CHARACTERS = 2_500_000  # Parsing these takes about a second.
_CODE_CHARACTERS = 600_000
_WORD = re.compile(r"""["(*]*[A-Za-z][A-Za-z'’-]*["),.:;*]*""")
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class _Corpus(files.FileSet):
  def Typed(self) -> list[tuple[str, tuple[str, ...]]]:
    folder = pathlib.Path(self.root)
    if not all((folder / kind).exists() for kind in _KINDS):
      _Write(eviction.Folder(folder.name))
    return super().Typed()


class PythonDocsSource(data.SimpleDataSource):
  """The files 'prose' and 'code'."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    return super().Params().Set(file_pattern='prose')

  def Feeds(self, turns: base_source.Turns = int) -> list[base_source.Feed]:
    (feed,) = super().Feeds(turns)
    for kind in (pattern for part in feed.parts for pattern in part.patterns):
      if kind not in _KINDS:
        raise errors.ConfigError(
          f'PythonDocsSource has no file {kind!r}.{errors.Suggest(kind, _KINDS)}'
        )
    root = str(cache.Root() / _FolderName())
    parts = tuple(_Corpus(part.patterns, part.options, root) for part in feed.parts)
    return [dataclasses.replace(feed, parts=parts)]


@functools.cache
def _FolderName() -> str:
  recipe = sys.version.encode() + pathlib.Path(__file__).read_bytes()
  return f'python-docs-{hashlib.sha256(recipe).hexdigest()[:16]}'


def _Write(folder: pathlib.Path) -> None:
  library = pathlib.Path(sysconfig.get_path('stdlib'))
  documents: list[str] = []
  code: list[str] = []
  for _, tree in _Parse([library / 'pydoc_data' / 'topics.py']):
    strings = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    documents += (value for value in strings if isinstance(value, str))
  for source, tree in _Parse(_Modules(library)):
    docstrings = list(_Docstrings(tree))
    documents += (str(node.value) for node in docstrings)
    if sum(map(len, code)) < _CODE_CHARACTERS:
      code.append(_Without(source, docstrings))
  prose = dict.fromkeys(p for document in documents for p in _Paragraphs(document))
  if not prose or not code:
    raise errors.DataError(f'This Python has no source files in {library}.')
  for kind, lines in zip(_KINDS, (prose, code), strict=True):
    with fs.Publishing(folder / kind) as draft:
      draft.write_bytes('\n'.join([*lines, '']).encode(errors='replace'))


def _Modules(library: pathlib.Path) -> Iterator[pathlib.Path]:
  """Yields public modules, those richest in docstrings first, up to the budget."""
  sources = {
    path: path.read_bytes()
    for path in sorted(library.glob('[a-z]*.py'))
    if path.stem in sys.stdlib_module_names
  }
  left = _SOURCE_CHARACTERS
  for path in sorted(
    sources, key=lambda p: -sources[p].count(b'"""') / (len(sources[p]) + 1)
  ):
    if (left := left - len(sources[path])) < 0:
      return
    yield path


def _Parse(paths: Iterable[pathlib.Path]) -> Iterator[tuple[str, ast.Module]]:
  for path in filter(pathlib.Path.is_file, paths):
    source = path.read_text('utf-8', errors='replace')
    with warnings.catch_warnings(action='ignore'):
      tree = ast.parse(source)
    yield source, tree


def _Docstrings(
  node: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef,
) -> Iterator[ast.Constant]:
  match node.body:
    case [ast.Expr(value=ast.Constant(value=str()) as docstring), *_]:
      yield docstring
  for child in node.body:
    if isinstance(child, _DEFINITIONS):
      yield from _Docstrings(child)


def _Without(source: str, nodes: list[ast.Constant]) -> str:
  """Returns the source without the lines of `nodes`, comment lines or blank lines."""
  gone = {n for node in nodes for n in range(node.lineno, (node.end_lineno or 0) + 1)}
  return '\n'.join(
    line
    for n, line in enumerate(source.split('\n'), 1)
    if n not in gone and line.strip()[:1] not in ('', '#')
  )


def _Paragraphs(document: str) -> Iterator[str]:
  """Yields the paragraphs that are sentences, not examples, grammar or tables."""
  for paragraph in re.split(r'\n\s*\n', document):
    words = re.sub(r'(?<=[a-z]-)\n *', '', paragraph).split()
    is_sentence = len(words) >= 5 and words[0][0].isupper() and words[-1][-1] in '.:'
    if is_sentence and sum(bool(_WORD.fullmatch(w)) for w in words) >= 0.8 * len(words):
      yield ' '.join(words).replace('\0', r'\0')  # A docstring that is not raw.
