"""From the name or folder of a model to the configs of its task and its tokenizer."""

import dataclasses
from typing import Any

import tensorflow as tf

from lingo import config, errors, hub, stores, text
from lingo.config import names
from lingo.tasks.pretrained import registry
from lingo.tasks.pretrained.family import Family, Settings
from lingo.tasks.pretrained.weights import LoadWeights
from lingo.text import hugging_face


@dataclasses.dataclass(frozen=True)
class Description:
  """What is known of a published model without its weights.

  Attributes:
    source: As a config stores it.
    given: Its config.json.
    settings: What the family reads of that.
  """

  source: str
  family: Family
  given: dict[str, Any]
  settings: Settings

  @property
  def task(self) -> type:
    """The task that it was published as."""
    listed = self.given.get('architectures')
    return self.family.Choose(listed if isinstance(listed, list) else [])

  @property
  def class_names(self) -> tuple[str, ...]:
    """Those of a classifier, in the order of its logits."""
    if self.given.get('problem_type') not in (None, 'single_label_classification'):
      raise errors.ConfigError(
        f'{self.source} has problem_type={self.given["problem_type"]!r}; lingo imports only '
        'a classifier that chooses one class.'
      )
    labels = self.given.get('id2label') or {'0': 'LABEL_0', '1': 'LABEL_1'}
    try:
      return tuple(str(labels[str(i)]) for i in range(len(labels)))
    except (KeyError, TypeError):
      raise errors.DataError(
        f'{self.source}: id2label in config.json must name each class, from 0.'
      ) from None


def Describe(source: str) -> Description:
  source = str(source if stores.IsUrl(source) else hub.Folder(str(source)) or source)
  for kind, known in registry.Families().items():
    if source in vars(known).get('PUBLISHED', ()):
      given = {'model_type': kind, **known.PUBLISHED[source]}
      break
  else:
    given = hub.ReadJson(_ConfigFile(source))
  family = registry.Find(given.get('model_type'), source)
  return Description(source, family, given, family.Read(given, source))


def _ConfigFile(source: str) -> Any:
  path = hub.FindFile(source, 'config.json', 'adapter_config.json')
  if path and path.name != 'config.json':
    raise errors.DataError(
      f'{source} is a PEFT adapter, not a whole model. Export it without --adapter, or '
      "merge it with PEFT's `merge_and_unload`."
    )
  return path or hub.File(source, 'config.json')


def TaskParams(
  source: str, task: type | None = None, *, as_published: bool = False
) -> config.InstantiableParams:
  """Returns the config of a task that starts from a pretrained model's weights.

  Args:
    source: The model's folder, or its `NAME` or `NAME@REVISION` on the Hugging Face hub.
    task: The task's class, which may be a subclass of one that the family lists.
      Default: the one that the model was published as.
    as_published: Whether every weight must come from the file, even a classifier's last
      layer. So it is without a `task`.
  """
  found = Describe(source)
  family, as_published = found.family, as_published or task is None
  task = task or found.task
  if not (base := family.HeadOf(task)):
    raise errors.ConfigError(
      f'{found.source} is a {family.MODEL_TYPE} model, which cannot be a {task.__name__}. '
      f'It can be: {", ".join(cls.__name__ for cls in family.HEADS)}.'
    )
  head = family.HEADS[base]
  load = LoadWeights.Params().Set(
    source=found.source, architecture=family.MODEL_TYPE, ignore=list(head.ignore)
  )
  if not names.IsBuiltIn(type(family).__module__):
    load.family = type(family)
  if not as_published:
    load.Set(fresh=list(head.fresh), optional=list(head.optional))
  if (found.given.get('dtype') or found.given.get('torch_dtype')) == 'bfloat16':
    load.frozen_dtype = tf.bfloat16
  try:
    p = family.TaskParams(base, found.settings)
  except errors.ConfigError as e:
    raise errors.ConfigError(f'{found.source}: {e}') from None
  return _As(task, p).Set(rewrites=[load])


def _As(task: Any, p: config.InstantiableParams) -> config.InstantiableParams:
  """Carries what a family has set over to a subclass, whose other defaults stay."""
  if p.cls is task:
    return p
  new, usual = task.Params(), p.cls.Params()
  for name, value in p.IterParams():
    if name in new and repr(value) != repr(usual.Get(name)):
      new.Set(**{name: value})
  return new


def TokenizerParams(source: str) -> config.InstantiableParams:
  """Returns the config of a pretrained model's tokenizer."""
  found = Describe(source)
  tokens, roles = _Tokens(found), found.family.ROLES
  if roles[-1] not in tokens:
    raise errors.DataError(
      f'{found.source} names no {roles[-1]} in its tokenizer_config.json.'
    )
  unk, sos, eos = (tokens.get(key, tokens[roles[-1]]) for key in roles)
  return text.HuggingFaceTokenizer.Params().Set(
    source=found.source,
    vocab_size=found.settings['vocab_size'],
    unk_token=unk,
    sos_token=sos,
    eos_token=eos,
    **found.family.TOKENIZER,
  )


def SpecialToken(source: str, key: str) -> str:
  """Returns a model's `mask_token`, say, or '' if it has none."""
  return _Tokens(Describe(source)).get(key, '')


def _Tokens(found: Description) -> dict[str, str]:
  """The settings of a published model list any token that is not the usual one."""
  if found.source in vars(type(found.family)).get('PUBLISHED', ()):
    named = {k: x for k, x in found.given.items() if k.endswith('_token')}
  else:
    named = hugging_face.SpecialTokens(found.source)
  return {**found.family.TOKENS, **named}
