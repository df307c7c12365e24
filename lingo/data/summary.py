"""Says in two lines how a data set was read."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from lingo.data import examples, files
from lingo.data import features as features_lib

_MOST_VALUES = 16
_MOST_NAMES = 3
_MOST_CHARACTERS = 100


def Summarize(value: Any) -> Any:
  """Returns a value fit for JSON: itself if it is small, or else a description."""
  if isinstance(value, np.ndarray | np.generic):
    if value.size > _MOST_VALUES:
      first = ', '.join(map(str, value.flat[:4]))
      return f'{value.dtype}{list(value.shape)}: {first}, ...'
    value = value.tolist()
  if isinstance(value, list):
    return [Summarize(item) for item in value]
  return value.decode(errors='backslashreplace') if isinstance(value, bytes) else value


def Shown(
  example: features_lib.Example,
  features: Mapping[str, features_lib.Feature],
  tokenizer: Any,
) -> dict[str, Any]:
  """Returns an example for people: its tokens as text, with those that count in ⟦ ⟧."""
  marks = {f.marks: example[name] for name, f in features.items() if f.marks}

  def Text(name: str) -> str:
    ids = example[name].tolist()
    flags = map(bool, marks[name]) if name in marks else [False] * len(ids)
    runs = itertools.groupby(zip(flags, ids, strict=True), lambda pair: pair[0])
    texts = [
      (flag, tokenizer.DecodeDocument([i for _, i in run])) for flag, run in runs
    ]
    return ''.join(f'⟦{text}⟧' if flag else text for flag, text in texts)

  def Value(name: str, feature: features_lib.Feature) -> Any:
    if feature.marks:
      return f'{np.count_nonzero(example[name])} of {len(example[name])} tokens count'
    return Text(name) if feature.is_tokens and tokenizer else Summarize(example[name])

  return {name: Value(name, feature) for name, feature in features.items()}


def Lines(
  opened: Mapping[files.FileSet, examples.TableExamples],
  features: Mapping[str, features_lib.Feature],
  tokenizer: Any,
) -> list[str]:
  first = next(iter(opened.values()))
  shown = Shown(first.Get(0, 0), features, tokenizer)
  values = ', '.join(f'{name} {_Short(value)}' for name, value in shown.items())
  return [
    ' + '.join(_Reading(part, rows) for part, rows in opened.items()),
    f'For example, {first.Origin(0, 0)}: {values}',
  ]


def _Reading(part: files.FileSet, rows: examples.TableExamples) -> str:
  counted, options = rows.table.tally, part.options
  names = ', '.join('|'.join(group) for group in rows.groups[:_MOST_NAMES])
  if len(rows.groups) > _MOST_NAMES:
    names = f'{len(rows.groups):,} files ({names}, ...)'
  facts = [f'{counted.records:,} records']
  if options.holdout:
    facts[0] += ' held out' if options.read_holdout else ' not held out'
  if options.read_holdout and options.holdout_files:
    facts[0] += f' from the first {options.holdout_files} training files at most'
  if options.span != (0, 1):
    facts[0] += ' from {:.0%} to {:.0%}'.format(*options.span)
  facts += [f'{len(rows):,} examples', counted.Describe() or 'none skipped or cut']
  if counted.unknown:
    facts.append(f'{counted.unknown / counted.tokens:.2%} unknown tokens')
  how = f' as {"; ".join(counted.notes)}' if counted.notes else ''
  if rows.others:
    facts.append(f'and {rows.others:,} more files as training reaches them')
  return f'{names}{how}: {", ".join(facts)}'


def _Short(value: Any) -> str:
  if isinstance(value, str) and len(value) > _MOST_CHARACTERS:
    return f'{value[:_MOST_CHARACTERS]!r}...'
  return repr(value.removesuffix('\n') if isinstance(value, str) else value)
