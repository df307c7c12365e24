"""What lingo needs to know of a family of pretrained models."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingo import config, errors

Settings = Mapping[str, Any]  # A config.json, with the defaults filled in.

_ACTIVATIONS = {
  'gelu': 'GELU',
  'gelu_new': 'GELU_APPROXIMATE',
  'gelu_pytorch_tanh': 'GELU_APPROXIMATE',
  'relu': 'RELU',
  'silu': 'SWISH',
  'swish': 'SWISH',
}


class Entry(NamedTuple):
  """A tensor of the file, and how it becomes a weight whose heads are still merged."""

  name: str
  convert: Callable[[np.ndarray], np.ndarray] = np.asarray


@dataclasses.dataclass(frozen=True)
class Head:
  """A task that can be built on an architecture.

  Attributes:
    params: Makes its config.
    fresh: Selectors of its weights that no file holds.
    ignore: Globs of tensors that it has no use for.
  """

  params: Callable[[Settings], config.InstantiableParams]
  fresh: Sequence[str] = ()
  ignore: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Architecture:
  """Attributes:

  defaults: The settings that are read, with the values that a config.json may omit.
  fixed: Settings for which lingo builds only this value.
  published: The settings of well-known models, which so resolve without a network.
  heads: By task class; the first is the default.
  tokens: For each field of the tokenizer, the setting that names its token, and the
    token where there is no such setting.
  prefix: What a file may put before the names in `table`.
  table: By weight path. `{}` stands for the index of a layer, on both sides.
  """

  defaults: Settings
  fixed: Settings
  published: Mapping[str, Settings]
  heads: Mapping[type, Head]
  tokens: Mapping[str, tuple[str, str]]
  prefix: str
  table: Mapping[str, Entry]


def Activation(name: str) -> str:
  if name not in _ACTIVATIONS:
    raise errors.ConfigError(
      f'The activation {name!r} cannot be imported.{errors.Suggest(name, _ACTIVATIONS)}'
    )
  return _ACTIVATIONS[name]


def ConfigureBlocks(
  stack: config.Params,
  *,
  norm: config.Params,
  pre_layer_norm: bool,
  activation: str,
  atten_dropout: float,
  residual_dropout: float,
) -> None:
  """Makes the layers of `stack` those of the original Transformer."""
  layer = stack.transformer_layer_params_tpl
  for block in (layer.tr_atten_tpl, layer.tr_fflayer_tpl):
    block.Set(
      ln_tpl=norm.Copy(),
      pre_layer_norm=pre_layer_norm,
      residual_dropout_prob=residual_dropout,
    )
  layer.tr_atten_tpl.atten_dropout_prob = atten_dropout
  layer.tr_atten_tpl.atten_tpl.enable_per_dim_scale = False
  layer.tr_fflayer_tpl.activation = Activation(activation)


def Norm(path: str, name: str) -> dict[str, Entry]:
  return {
    f'{path}.scale': Entry(f'{name}.weight'),
    f'{path}.bias': Entry(f'{name}.bias'),
  }


def Dense(path: str, name: str, transposed: bool = False) -> dict[str, Entry]:
  return {
    f'{path}.w': Entry(f'{name}.weight', np.transpose if transposed else np.asarray),
    f'{path}.b': Entry(f'{name}.bias'),
  }
