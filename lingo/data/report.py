"""Shows what an input gives: one batch's examples, and figures over many batches."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lingo import core, errors
from lingo.data import base_input, reader, record_input, summary, tally
from lingo.data import features as features_lib

_Draws = list[tuple[list[str], reader.Draw]]  # With the name of each part.


def Describe(
  generator: base_input.BaseInputGenerator,
  step: int,
  num_batches: int,
  state: Any = None,
) -> dict[str, Any]:
  """Returns, fit for JSON, the examples of `step` and figures from there on.

  In evaluation `step` is the number of a batch. Only a `RecordInput` has figures.
  """
  if isinstance(generator, record_input.RecordInput) and not generator.inexact_reason:
    draws = list(itertools.islice(_DrawsFrom(generator, step, state), num_batches))
    if draws:
      examples = list(_Examples(generator, *draws[0]))
      return {'step': step, 'examples': examples, **_Figures(generator, draws)}
  else:
    for batch in _BatchesFrom(generator, step, state):
      rows = base_input.NumRows(batch)
      slices = (base_input.SliceBatch(batch, i, rows) for i in range(rows))
      examples = [
        {
          'features': {
            k: summary.Summarize(v[0] if np.ndim(v) else v) for k, v in s.FlattenItems()
          }
        }
        for s in slices
      ]
      return {'step': step, 'examples': examples}
  raise errors.ConfigError(f'This data set ends before its batch {step}.')


def _BatchesFrom(
  generator: base_input.BaseInputGenerator, step: int, state: Any
) -> Iterator[core.NestedMap]:
  if generator.do_eval:
    return itertools.islice(generator.EvalBatches(), step, None)
  return (delivery.batch for delivery in generator.TrainBatches(step, state))


def _DrawsFrom(
  generator: record_input.RecordInput, step: int, state: Any
) -> Iterator[tuple[list[str], reader.Draw]]:
  if generator.do_eval:
    names = [str(part) for part in generator.parts]
    for draw in itertools.islice(generator.EvalDraws(), step, None):
      yield names, draw
    return
  for feed, drawn, _ in generator.Draws(step, state):
    assert drawn is not None
    prefix = f'{name}: ' if (name := feed.source.params.name) else ''
    yield [f'{prefix}{part}' for part in feed.parts], drawn


def _Examples(
  generator: record_input.RecordInput, names: list[str], draw: reader.Draw
) -> Iterator[dict[str, Any]]:
  for row, refs in enumerate(draw.rows):
    for part, index, epoch in refs:
      example = draw.parts[part].Get(index, epoch)
      shown = summary.Shown(example, generator.features, generator.tokenizer)
      origin = draw.parts[part].Origin(index, epoch)
      yield {'row': row, 'source': names[part], 'origin': origin, 'features': shown}


def _Figures(generator: record_input.RecordInput, draws: _Draws) -> dict[str, Any]:
  features = generator.features
  sequences = [
    name
    for name, feature in features.items()
    if feature.is_sequence and not feature.marks
  ]
  sources: collections.Counter[str] = collections.Counter()
  lengths: dict[str, list[int]] = {name: [] for name in sequences}
  room = tokens = unknown = 0
  for names, draw in draws:
    rows, length = draw.shape
    room += rows * sum(features[name].pad_to or length for name in sequences)
    for part, index, epoch in itertools.chain.from_iterable(draw.rows):
      sources[names[part]] += 1
      example: features_lib.Example = draw.parts[part].Get(index, epoch)
      for name in sequences:
        lengths[name].append(len(example[name]))
        if features[name].is_tokens:
          tokens += len(example[name])
          unknown += tally.CountUnknown(example[name], generator.tokenizer)
  figures: dict[str, Any] = {
    'batches': len(draws),
    'shares': {name: n / sources.total() for name, n in sources.most_common()},
  }
  if sequences:
    figures['shapes'] = sorted({draw.shape for _, draw in draws}, key=lambda s: s[1])
    figures['lengths'] = {
      name: {'min': min(n), 'mean': float(np.mean(n)), 'max': max(n)}
      for name, n in lengths.items()
    }
    figures['padding_waste'] = 1 - sum(map(sum, lengths.values())) / room
  if tokens:
    figures['unknown_rate'] = unknown / tokens
  return figures
