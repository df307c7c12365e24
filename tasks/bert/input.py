"""Masked text, and labelled text."""

import hashlib
import json
import math
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lingo import config, core, data, errors, text
from lingo.config import params as params_lib
from lingo.data import order, records, tally
from lingo.data.features import Example
from lingo.tasks.bert import rows

_TOKENS = data.Feature(np.int32, (None,), is_tokens=True)


class _TextInput(data.RecordInput):
  """Gives `ids`, `paddings` and `type_ids`, each `[B, T]`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('pack', 'cut_long')
    return p.Set(tokenizer=text.WpmTokenizer.Params(), max_length=128)

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if not (params.max_length or 0) >= 5:
      raise errors.ConfigError(
        f'max_length must be 5 or more; got {params.max_length}.'
      )

  @data.RowByRow
  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    batch.update(rows.Inputs(self.tokenizer, batch.ids, batch.pop('ids_paddings')))
    return batch


class MaskedTextInput(_TextInput):
  """A row for each line of text, with `positions`, `labels` and `weights`, `[B, P]`.

  A line that is too long becomes several rows. The choice of tokens depends on the
  seed, the example and, in training, the step: not on the rest of the batch.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('mask_prob', 0.15, 'The share of tokens to predict; at least one a row.')
    p.Define('random_prob', 0.1, 'The share of those that become a random token.')
    p.Define('same_prob', 0.1, 'The share of those that stay. The rest are masked.')
    p.Define('mask_token', '[MASK]', 'The token that masks.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    if not (0 < p.mask_prob <= 1 and 0 <= p.random_prob <= 1 - p.same_prob <= 1):
      raise errors.ConfigError(
        'mask_prob must be above 0 and at most 1, and random_prob and same_prob must be '
        f'shares of a whole; got {p.mask_prob}, {p.random_prob} and {p.same_prob}.'
      )

  def _Features(self) -> dict[str, data.Feature]:
    return {'ids': _TOKENS}

  def _Columns(self) -> tuple[str, ...]:
    return ('text',)

  def _Examples(self, record: data.Record) -> Iterator[Example]:
    limit = self.params.max_length
    if not (ids := self.tokenizer.Encode(record.Document(' '))):
      tally.Skip('no text')
    for start in range(0, len(ids), limit - 2):
      yield {'ids': rows.Row(self.tokenizer, [ids[start : start + limit - 2]], limit)}

  @data.RowByRow
  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    p, batch = self.params, super()._FinishBatch(batch)
    shape = len(batch.ids), math.ceil(p.mask_prob * batch.ids.shape[1])
    batch.positions, batch.labels = np.zeros([2, *shape], np.int32)
    batch.weights = np.zeros(shape, np.float32)
    step = 'evaluation' if self.do_eval else int(core.GetGlobalStep())
    mask_id = rows.MaskId(self.tokenizer, p.mask_token)
    for i, length in enumerate((batch.paddings == 0).sum(1)):
      if length < 3:  # Filler.
        continue
      ids = batch.ids[i, :length]
      example = hashlib.sha256(ids.astype('<i4').tobytes()).hexdigest()
      rng = np.random.RandomState(order.Key(p.random_seed or 0, example, step) % 2**32)
      count = max(1, round(p.mask_prob * (length - 2)))
      chosen = np.sort(rng.permutation(length - 2)[:count]) + 1
      batch.positions[i, :count], batch.labels[i, :count] = chosen, ids[chosen]
      batch.weights[i, :count] = 1
      draws = rng.uniform(size=count)
      ids[chosen] = np.select(
        [draws < p.same_prob, draws < p.same_prob + p.random_prob],
        [ids[chosen], rng.randint(self.tokenizer.vocab_size, size=count)],
        mask_id,
      )
    return batch


class LabelledTextInput(_TextInput):
  """Reads a table or JSON Lines. It adds `label`, `weight` and `text`, each `[B]`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('text_column', 'text', 'The column of the text.')
    p.Define('pair_column', '', 'If set, the column of a second text.')
    p.Define('label_column', 'label', 'The column of the class.')
    p.Define('class_names', [], 'The classes, as that column spells them in any case.')
    p.Define('label_names', [], 'If set, what the numbers in that column stand for.')
    p.Define('skip_empty', True, 'Whether a row with no text is skipped.')
    params_lib.Formerly(p, 'skip_empty', False)
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self.class_names = [str(name) for name in self.params.class_names]
    self._labels = {_Fold(name): i for i, name in enumerate(self.class_names)}
    if len(self._labels) < len(self.class_names):
      raise errors.ConfigError(f'A class is listed twice in {self.class_names}.')

  def _Features(self) -> dict[str, data.Feature]:
    return {
      'ids': _TOKENS,
      'label': data.Feature(np.int32),
      'text': data.Feature(bytes),
    }

  def _Columns(self) -> tuple[str, ...]:
    p = self.params
    return (p.text_column, *filter(None, [p.pair_column]), p.label_column)

  def _Texts(self, record: data.Record) -> list[str]:
    return _Cells(record)[:-1]

  def _Examples(self, record: data.Record) -> Iterator[Example]:
    *texts, label = _Cells(record)
    label = Named([*record.value.values()][-1], self.params.label_names) or label
    if not label:
      raise ValueError('has no label.')
    if _Fold(label) not in self._labels:
      raise ValueError(
        f'{label!r} is none of the classes.{errors.Suggest(label, self.class_names)} '
        'They are set in class_names (CLASS_NAMES in the built-in experiment).'
      )
    tally.Note(f'{len(self.class_names)} classes')
    if self.params.skip_empty and not any(texts):
      tally.Skip('no text')
      return
    ids = [*map(self.tokenizer.Encode, texts)]
    yield {
      'ids': rows.Row(self.tokenizer, ids, self.params.max_length),
      'label': self._labels[_Fold(label)],
      'text': '\t'.join(texts).encode(errors='replace'),
    }


def Named(label: Any, names: Sequence[str]) -> str:
  """Returns the name of a label that is a number, if there are `names`."""
  if not (names and isinstance(label, int)):
    return ''
  if label not in range(len(names)):
    raise ValueError(f'the label {label} is not from 0 to {len(names) - 1}.')
  return names[label]


def _Cells(record: data.Record) -> list[str]:
  if not isinstance(record.value, dict) or len(record.value) < 2:
    raise ValueError(
      'labelled text needs a text column and a label column, in CSV, TSV or JSON Lines.'
    )
  for column, x in record.value.items():
    is_number = isinstance(x, float) and math.isfinite(x)
    if not (is_number or isinstance(x, str | int | None)):
      raise ValueError(
        f'{column!r} is {json.dumps(x, default=str)[:40]}, where one string, number or '
        'boolean was expected.'
      )
  return ['' if x is None else str(x).strip() for x in record.value.values()]


def _Fold(label: str) -> str:
  """Labels that differ only in case, spacing or a last `.` or `.0` are one class."""
  label = unicodedata.normalize('NFKC', label).removesuffix('.')
  whole, _, decimals = label.partition('.')
  is_whole = whole.lstrip('-').isdecimal() and not decimals.strip('0')
  return whole if is_whole else ' '.join(label.casefold().split())


def FindClasses(
  params: config.InstantiableParams, datadir: str | None
) -> Sequence[str]:
  """Returns the sorted labels in the files of a `LabelledTextInput`, held out or not.

  Without the files, it returns two stand-ins, so that the config can still be shown.
  """
  if params.label_names:
    return tuple(params.label_names)
  names: dict[str, str] = {}
  for label in FindLabels(params, datadir, lambda record: _Cells(record)[-1:]):
    names.setdefault(_Fold(label), label)
  return tuple(names[key] for key in sorted(names))


def FindLabels(
  params: config.InstantiableParams,
  datadir: str | None,
  labels_of: Callable[[data.Record], list[str]],
) -> list[str]:
  p = params.Copy().Set(datadir=datadir or '', tokenizer=None)
  p.file_datasource.Set(holdout=0.0, read_holdout=False)
  parts = p.Instantiate().parts
  try:
    if not (datadir and parts[0].Match()):
      return ['0', '1']
  except errors.DataError:  # The reader will say so.
    return ['0', '1']
  labels: dict[str, None] = {}
  with tally.Collecting():
    for part in parts:
      for record in records.ReadRecords(part):
        try:
          labels |= dict.fromkeys(filter(None, labels_of(record)))
        except ValueError as e:
          tally.Fault(f'{part.Path(record.file)}:{record.line}: {e}')
  if len(set(map(_Fold, labels))) < 2:
    raise errors.DataError(
      f'{parts[0]}: a classifier needs two or more classes, but the column '
      f'{parts[0].options.columns[-1]!r} holds {list(labels)[:1]}.'
    )
  return list(labels)
