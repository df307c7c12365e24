"""The config of a teacher: from a run, or from a pretrained model."""

from typing import Any

from lingo import config, errors, model
from lingo.core import building
from lingo.model import settings
from lingo.runtime.run import Run
from lingo.runtime.storage import run_directory
from lingo.tasks import bert
from lingo.tasks.pretrained import importing


def Fields(source: str, student: config.Params) -> dict[str, Any]:
  """Returns the fields of `Distill` that describe the teacher."""
  for folder in source, source.rpartition('@')[0]:
    if folder and run_directory.RunDirectory(folder).exists:
      return _OfRun(folder, source)
  return _OfPretrained(source, student)


def _OfRun(folder: str, source: str) -> dict[str, Any]:
  run, checkpoint = Run(folder), run_directory.OpenCheckpoint(source)
  p = run.stages[checkpoint.stage].task
  start = f'{run.directory.name}@{checkpoint.step}'
  p.Set(
    rewrites=[x for x in p.rewrites if x.cls.ORDER == building.STRUCTURE],
    train=settings.TrainParams().Set(warm_start=model.WarmStart(start)),
    eval=settings.EvalParams(),
  )
  classes = getattr(p.input, 'class_names', None) or []
  return {'teacher': p, 'tokenizer': None, 'class_names': list(classes)}


def _OfPretrained(source: str, student: config.Params) -> dict[str, Any]:
  try:
    found = importing.Describe(source)
  except errors.DataError as e:
    raise errors.DataError(
      f'The teacher is not a run, nor a pretrained model: {e}'
    ) from None
  task = found.family.HeadOf(student.cls) or student.cls
  p = importing.TaskParams(source, task, as_published=True)
  if 'search' in p:  # Which says what Whisper is to do.
    p.search = student.search.Copy()
  return {
    'teacher': p,
    'tokenizer': importing.TokenizerParams(source),
    'class_names': list(found.class_names) if task is bert.Classifier else [],
  }
