"""How texts are laid out in a row: `[CLS] first [SEP] second [SEP]`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lingo import errors
from lingo.data import tally
from lingo.model import inference


def Row(
  tokenizer: Any, texts: Sequence[list[int]], limit: int, where: str = ''
) -> list[int]:
  """Joins the ids of one or two texts. To fit `limit`, the longer loses its end."""
  between = [tokenizer.eos_id] * getattr(tokenizer.params, 'pair_separators', 1)
  room = limit - 2 - len(between) * (len(texts) - 1)
  if room < len(texts):
    raise errors.ConfigError(f'A row of {limit} tokens has no room for text.')
  lengths = [min(len(ids), room) for ids in texts]
  while sum(lengths) > room:
    lengths[lengths.index(max(lengths))] -= 1
  if sum(lengths) < sum(map(len, texts)):
    tally.Cut(f'longer than {limit} tokens', where)
  row = [tokenizer.sos_id]
  for ids, length in zip(texts, lengths, strict=True):
    row += [*ids[:length], *between]
  return row[: len(row) - len(between) + 1]


def Inputs(
  tokenizer: Any, ids: np.ndarray, paddings: np.ndarray
) -> dict[str, np.ndarray]:
  """Returns what the encoder takes. A token's type is 1 after the first separator."""
  is_separator = ids == tokenizer.eos_id
  is_second = (np.cumsum(is_separator, 1) > is_separator) & (paddings == 0)
  return {'ids': ids, 'paddings': paddings, 'type_ids': is_second.astype(np.int32)}


def Padded(tokenizer: Any, rows: Sequence[list[int]]) -> dict[str, np.ndarray]:
  ids, lengths = inference.Padded(rows)
  paddings = np.arange(ids.shape[1]) >= lengths[:, None]
  return Inputs(tokenizer, ids.astype(np.int32), paddings.astype(np.float32))


def MaskId(tokenizer: Any, mask_token: str) -> int:
  """A vocabulary that lingo has learned has no mask, so its unknown token serves."""
  return (
    tokenizer.TokenId(mask_token) if hasattr(tokenizer, 'TokenId') else tokenizer.unk_id
  )
