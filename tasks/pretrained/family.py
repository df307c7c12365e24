"""What lingo needs to know of a family of pretrained models, to go both ways."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from lingo import config, errors

Settings = dict[str, Any]  # A config.json, with the defaults filled in.

# For tokenizers that a chat, or generation, needs more of than tokenizer.json.
COMPANIONS = ('tokenizer_config.json', 'chat_template.jinja', 'generation_config.json')

_ACTIVATIONS = {
  'gelu': 'GELU',
  'gelu_new': 'GELU_APPROXIMATE',
  'gelu_pytorch_tanh': 'GELU_APPROXIMATE',
  'relu': 'RELU',
  'silu': 'SWISH',
  'swish': 'SWISH',
}


class Entry(NamedTuple):
  """Where a weight is in a file, which has attention's heads merged into one axis.

  Attributes:
    name: The tensor. `{}` stands for the index of the layer. With `{expert}`, the weight
      is a stack of tensors.
    transposed: Whether the file has the axes in reverse order.
    part: `(i, n)` if the weight is the i-th of n parts of the tensor's last axis.
  """

  name: str
  transposed: bool = False
  part: tuple[int, int] = (0, 1)


@dataclasses.dataclass(frozen=True)
class Head:
  """A task that can be built on a family.

  Attributes:
    architecture: The class in transformers that computes the same.
    recipe: The experiment whose inputs read data for it, under `--pretrained`.
    fresh: Selectors of weights that start afresh when it is fine-tuned.
    optional: Selectors of weights that do so if the file lacks them.
    ignore: Globs of tensors that it has no use for, without the family's prefix.
    table: Entries that add to the family's, or overrule them.
    has_prefix: Whether that class has the family's prefix before names.
  """

  architecture: str
  recipe: str = ''
  fresh: Sequence[str] = ()
  optional: Sequence[str] = ()
  ignore: Sequence[str] = ()
  table: Mapping[str, Entry] = dataclasses.field(default_factory=dict)
  has_prefix: bool = True


class Family:
  """A subclass sets the attributes, and writes `TaskParams` and its inverse, `SettingsOf`.

  Attributes:
    MODEL_TYPE: The `model_type` in its config.json.
    DEFAULTS: The settings that are read, with the values that a config.json may omit.
    NULLABLE: Those that may be null or 0, though their default is not.
    FIXED: Settings for which lingo builds only this value.
    PUBLISHED: The settings of well-known models, which so resolve without a network.
    HEADS: By task class; the first is the default.
    PREFIX: What a file may or may not have before the names of its tensors.
    TABLE: By weight path, in which `{}` stands for the index of a layer.
    COPIES: For a tensor that a file may repeat under other names, those names.
    TOKENS: The usual special tokens, by their keys in tokenizer_config.json.
    ROLES: The keys of the unknown, start and end tokens. The last stands in for any
      that a model lacks.
    TOKENIZER: Other fields of its `HuggingFaceTokenizer`.
    FRAME: The attributes of a tokenizer whose ids go before a text, and after it.
  """

  MODEL_TYPE: ClassVar[str] = ''
  DEFAULTS: ClassVar[Mapping[str, Any]] = {}
  NULLABLE: ClassVar[Collection[str]] = ()
  FIXED: ClassVar[Mapping[str, Any]] = {}
  PUBLISHED: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
  HEADS: ClassVar[Mapping[type, Head]] = {}
  PREFIX: ClassVar[str] = ''
  TABLE: ClassVar[Mapping[str, Entry]] = {}
  COPIES: ClassVar[Mapping[str, Sequence[str]]] = {}
  TOKENS: ClassVar[Mapping[str, str]] = {}
  ROLES: ClassVar[tuple[str, str, str]] = ('unk_token', 'bos_token', 'eos_token')
  TOKENIZER: ClassVar[Mapping[str, Any]] = {'companions': COMPANIONS}
  FRAME: ClassVar[tuple[Sequence[str], Sequence[str]]] = (['line_end_id'], [])

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    """Returns the config of one of `HEADS`, or raises ConfigError for a setting."""
    raise NotImplementedError

  def SettingsOf(self, task: Any) -> Settings:
    """Returns the settings of a built task, as far as they can describe it.

    An export builds a second model from them, and names whatever differs.
    """
    raise NotImplementedError

  def Read(self, given: Mapping[str, Any], source: str) -> Settings:
    """Returns the checked settings in the config.json of `source`."""
    for key, value in {'quantization_config': None, **self.FIXED}.items():
      if given.get(key, value) != value:
        raise errors.ConfigError(
          f'{source} has {key}={given[key]!r}; lingo imports only {value!r}.'
        )
    settings = {key: given.get(key, value) for key, value in self.DEFAULTS.items()}
    for key, default in self.DEFAULTS.items():
      is_free = key in self.NULLABLE or default in (None, {}, [])
      if not _IsLike(settings[key], default, is_free):
        raise errors.DataError(
          f'{source}: {key} in config.json is {settings[key]!r}, not a value like '
          f'{default!r}.'
        )
    return settings

  def HeadOf(self, task: type) -> type | None:
    """The nearest of `HEADS` that `task` is, or derives from."""
    return next((cls for cls in task.__mro__ if cls in self.HEADS), None)

  def Table(self, task: Any) -> Mapping[str, Entry]:
    """Returns the entries for a built task."""
    head = self.HeadOf(type(task))
    return {**self.TABLE, **(self.HEADS[head].table if head else {})}

  def Choose(self, architectures: Sequence[str]) -> type:
    """Returns the task that a model was published as."""
    named = (k for k, head in self.HEADS.items() if head.architecture in architectures)
    return next(named, next(iter(self.HEADS)))

  def Files(self, task: Any) -> dict[str, Any]:
    """Returns what an export of `task` adds to its JSON files, by their names."""
    return {}


def _IsLike(value: Any, default: Any, is_free: bool) -> bool:
  if value is None or isinstance(value, bool) or isinstance(default, bool):
    return is_free if value is None else type(value) is type(default)
  if isinstance(default, float):
    return isinstance(value, int | float) and value >= 0
  if isinstance(default, int | None):
    return isinstance(value, int) and value >= (not is_free and default != 0)
  return isinstance(value, type(default))


def Activation(name: str) -> str:
  if name not in _ACTIVATIONS:
    raise errors.ConfigError(
      f'The activation {name!r} cannot be imported.{errors.Suggest(name, _ACTIVATIONS)}'
    )
  return _ACTIVATIONS[name]


def ActivationName(ours: str) -> str:
  """The inverse of `Activation`, or else a name that will not fit."""
  wanted = ours.replace('SILU', 'SWISH')
  return next((name for name, x in _ACTIVATIONS.items() if x == wanted), 'gelu')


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


class Blocks:
  """Reads off a built stack what most families' settings describe."""

  def __init__(self, stack: Any) -> None:
    first = stack.x_layers[0]
    self.attention, self.fflayer = first.self_atten.atten, first.fflayer
    self.num_layers, self.width = len(stack.x_layers), stack.params.mdl_dim
    self.num_heads = self.attention.params.num_heads
    self.hidden_dim = self.fflayer.params.hidden_dim
    self.activation = ActivationName(self.fflayer.params.activation)
    self.epsilon = first.self_atten.layer_norm.params.epsilon
    self.atten_dropout = self.attention.params.atten_dropout_prob
    self.residual_dropout = first.self_atten.params.residual_dropout_prob


def Norm(path: str, name: str) -> dict[str, Entry]:
  """The entries of a `LayerNorm`."""
  return {
    f'{path}.scale': Entry(f'{name}.weight'),
    f'{path}.bias': Entry(f'{name}.bias'),
  }


def Dense(path: str, name: str, transposed: bool = True) -> dict[str, Entry]:
  """The entries of a projection. PyTorch's `Linear` has its outputs first."""
  return {
    f'{path}.w': Entry(f'{name}.weight', transposed),
    f'{path}.b': Entry(f'{name}.bias'),
  }


def Attention(path: str, name: str, parts: str) -> dict[str, Entry]:
  """The entries of an attention whose four projections are called `parts`, in order."""
  table: dict[str, Entry] = {}
  for ours, theirs in zip(
    ('query', 'key', 'value', 'post'), parts.split(), strict=True
  ):
    table |= Dense(f'{path}.{ours}', f'{name}.{theirs}', transposed=ours != 'post')
  return table
