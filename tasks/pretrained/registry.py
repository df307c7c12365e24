"""Families by their `model_type`."""

import functools
import importlib.metadata
from typing import Any, TypeVar

from lingo import errors
from lingo.tasks.pretrained import (
  bert,
  distilbert,
  gpt2,
  llama,
  mistral,
  qwen,
  roberta,
  t5,
  whisper,
)
from lingo.tasks.pretrained.family import Family

_ENTRY_POINT_GROUP = 'lingo.families'
_Class = TypeVar('_Class', bound=type[Family])

# A model from scratch is exported as the first that it fits.
_REGISTERED: dict[str, type[Family]] = {
  cls.MODEL_TYPE: cls
  for cls in (
    llama.Llama,
    mistral.Mistral,
    qwen.Qwen2,
    qwen.Qwen3,
    mistral.Mixtral,
    gpt2.Gpt2,
    bert.Bert,
    roberta.Roberta,
    roberta.XlmRoberta,
    distilbert.DistilBert,
    t5.T5,
    whisper.Whisper,
  )
}


def Register(cls: _Class) -> _Class:
  """A class decorator that makes a `Family` the one for its `MODEL_TYPE`."""
  if not (issubclass(cls, Family) and vars(cls).get('MODEL_TYPE') and cls.HEADS):
    raise errors.ConfigError(
      f'{cls.__name__} must be a Family, with HEADS and a MODEL_TYPE of its own.'
    )
  _REGISTERED[cls.MODEL_TYPE] = cls
  return cls


@functools.cache
def _LoadInstalled() -> None:
  for entry_point in importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP):
    entry_point.load()


def Families() -> dict[str, type[Family]]:
  """Returns lingo's families, those of installed packages and any registered since."""
  _LoadInstalled()
  return dict(_REGISTERED)


def Find(kind: Any, source: str) -> Family:
  families = Families()
  if not isinstance(kind, str) or kind not in families:
    raise errors.ConfigError(
      f'{source} has the architecture {kind!r}, which lingo cannot import. It imports: '
      f'{", ".join(families)}. To add one, register a pretrained.Family.'
    )
  return families[kind]()
