"""A run directory that stands for a published model, and holds no weights."""

import math
import pathlib
from collections.abc import Iterable, Mapping
from typing import Any

from lingo import config, data, errors, fs, machine
from lingo.config import overrides as overrides_lib
from lingo.runtime.run import Run
from lingo.tasks import bert, lm
from lingo.tasks.pretrained import importing
from lingo.text import chat

_CHAT = 'lm.chat.FineTune'


def MakeRun(
  source: str,
  logdir: fs.PathLike,
  *,
  model: str | None = None,
  datadir: fs.PathLike | None = None,
  attributes: Mapping[str, Any] | Iterable[Any] = (),
  frozen: bool | None = True,
  like: str | None = None,
) -> pathlib.Path:
  """Describes a pretrained model, as it was published, in a new folder.

  A `Session` or a `Predictor` opens that like any run, and reads the model's own files.

  Args:
    source: The model's folder, or its name on the Hugging Face hub.
    logdir: The folder.
    model: The experiment whose inputs read data for it. Default: its family's.
    datadir: Where that data is.
    attributes: Values for the experiment's upper-case attributes.
    frozen: Whether it is never trained, so that bfloat16 weights can stay so. With
      None they do only if float32, which is faster, would take over half the memory.
    like: A file of the data, whose kind helps to choose the recipe.
  """
  folder = fs.LocalPath(logdir, 'The run directory')
  if fs.IsOccupied(folder):
    raise errors.ConfigError(f'{folder} exists and is not empty. Choose a new folder.')
  found, published = importing.Describe(source), importing.TaskParams(source)
  recipe = model or _Recipe(found, datadir, like)
  if not hasattr(cls := config.GetClass(recipe), 'PRETRAINED'):
    raise errors.ConfigError(f'{recipe} has no PRETRAINED, so it takes no such model.')
  given = overrides_lib.Collect(attributes)
  usual = {
    k: x for k, x in _Attributes(found, published, cls).items() if hasattr(cls, k)
  }
  folder.mkdir(parents=True, exist_ok=True)
  run = Run(folder, recipe, overrides_lib.Collect(usual) + given, datadir or folder)
  if published.cls is bert.SentenceEncoder and not model:  # No recipe trains one.
    run.config.task = published.Set(name='task')
  task = run.config.task
  task.rewrites[0].Set(fresh=[], optional=[], all_frozen=bool(frozen))
  task.train.max_steps = 0
  if 'after_line_end' in task:
    task.after_line_end = False
  with config.UseAssets(run.directory.assets):
    run.config.input.tokenizer.Instantiate().Fit(lambda: ())
  if frozen is None:
    size = sum(math.prod(x.shape) for x in run.Build(run.stages[0]).weights.values())
    task.rewrites[0].all_frozen = 4 * size > machine.MemoryBytes() / 2
  run.directory.Write(run.config, run.info)
  return folder


def _Recipe(
  found: importing.Description, datadir: fs.PathLike | None, like: str | None
) -> str:
  """A model with a chat template is asked in turns, unless the data is plain text."""
  if found.task is lm.LanguageModel:
    kinds = (
      set(pathlib.Path(like).suffixes) if like else data.FileKinds(str(datadir or ''))
    )
    is_plain = '.txt' in kinds and '.jsonl' not in kinds
    with config.UseAssets(None):
      tokenizer = importing.TokenizerParams(found.source).Instantiate()
    if not is_plain and chat.TemplateText(tokenizer):
      return _CHAT
  if not (recipe := found.family.HEADS[found.task].recipe):
    raise errors.ConfigError(
      f'Give --model: the family of {found.source} names no recipe.'
    )
  return recipe


def _Attributes(
  found: importing.Description, published: config.Params, recipe: type
) -> dict[str, Any]:
  """Those that follow from the model. Its language, if it has several, is detected."""
  attributes: dict[str, Any] = {'PRETRAINED': found.source, 'LANGUAGE': ''}
  limited = getattr(published, 'encoder', None) or published
  if most := getattr(limited, 'max_length', 0):
    attributes |= {
      'MAX_LENGTH': most,
      'SEQ_LEN': min(most, getattr(recipe, 'SEQ_LEN', most)),
    }
  if found.task in (bert.Classifier, bert.Tagger):
    attributes['CLASS_NAMES'] = found.class_names
  return attributes
