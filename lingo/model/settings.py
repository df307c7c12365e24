"""The `train` and `eval` parts of a task's config."""

import logging
import math
import os
import re
from typing import Any

from lingo import config, errors, optim
from lingo.config import params as params_lib
from lingo.core.placement import MESH_AXES

_MOST_DEVICES = 4096
_LEARNER_ONLY = ('cls', 'name', 'loss_name')


def _Plan() -> config.Params:
  p = config.Params()
  p.Define(
    'xla', None, "Whether XLA compiles the step. None: if it can. 'gpu': not on a CPU."
  )
  p.Define('microbatches', 1, 'Into how many parts, run in turn, a batch is split.')
  p.Define('lanes', 1, 'How many parts of a batch run at once, each on its own thread.')
  p.Define('replicas', 1, 'Among how many devices of a process a batch is split.')
  p.Define('workers', 1, 'Among how many processes a batch is split.')
  p.Define('stages', None, 'Pipeline stages. None: as assigned. 1 ignores assignments.')
  p.Define('schedule', '1f1b', "A pipeline's order: '1f1b' or 'gpipe'.")
  p.Define('mesh', '', "Shards the model over devices, as in 'fsdp:4,model:2'.")
  p.Define('stall_seconds', 40.0, 'How long workers wait for one that lags behind.')
  return p


def _EarlyStop() -> config.Params:
  p = config.Params()
  p.Define('window', 0, 'Stop this many steps after eval.best_metric last improved.')
  p.Define('tolerance', 0.0, 'A smaller change is no improvement.')
  p.Define('min_steps', 0, 'Never stop before this step.')
  return p


def WarmStart(checkpoint: str = '', **fields: Any) -> config.Params:
  """Returns `train.warm_start`, or an item of it. The `Define` calls give the meanings."""
  p = config.Params()
  p.Define('checkpoint', '', 'RUN, RUN@STEP or a prefix to take initial weights from.')
  p.Define(
    'from_path', '', 'The layer there whose weights are taken. Default: the root.'
  )
  p.Define('to_path', '', 'The layer here that gets them. Default: this task.')
  p.Define('select', ['**'], 'Selectors of the weights to load.')
  p.Define('exclude', [], 'Selectors of weights to leave out.')
  p.Define(
    'allow_partial', False, 'Whether a missing or mis-shaped weight starts fresh.'
  )
  p.Define(
    'with_vocabulary', True, "Whether loaded tables need, and bring, that run's."
  )
  return p.Set(
    **fields, **({'checkpoint': os.fspath(checkpoint)} if checkpoint else {})
  )


def WarmStarts(train: config.Params) -> list[config.Params]:
  given = train.warm_start
  listed = given if isinstance(given, list | tuple) else [given]
  if not all(isinstance(p, config.Params) and 'checkpoint' in p for p in listed):
    raise errors.ConfigError(
      'task.train.warm_start takes a WarmStart, or a list of them.'
    )
  return [WarmStart(**dict(p.IterParams())) for p in listed if p.checkpoint]


def TrainParams() -> config.Params:
  p = config.Params()
  p.Define('max_steps', 4_000_000, 'The step at which training ends.')
  p.Define(
    'epochs', 0.0, 'If set, `max_steps` and the schedule are fitted to so many passes.'
  )
  p.Define(
    'learner', None, 'A Learner, or a list. None makes one from the fields here.'
  )
  for name, field in params_lib.FieldsOf(optim.Learner.Params()).items():
    if name not in _LEARNER_ONLY:
      p.Define(name, field.value, field.help)
  p.Define('ema_decay', 0.0, 'If set, evaluation and export use averaged weights.')
  p.Define('stages', [], 'For progressive training, a list of Stage Params.')
  p.Define('plan', _Plan(), 'How the step runs. It changes rounding, not the maths.')
  p.Define('early_stop', _EarlyStop(), 'Ends a run that has stopped improving.')
  p.Define('warm_start', WarmStart(), 'Loads initial weights by path. May be a list.')
  p.Define(
    'init_from_checkpoint_rules',
    {},
    'Loads initial weights by Lingvo-style name: '
    '{checkpoint: ([(regex, format), ...], [ignore regex, ...])}.',
  )
  p.Define(
    'applies_as_child', True, "Whether a child task's rewrites and warm starts do."
  )
  params_lib.Formerly(p, 'applies_as_child', False)
  p.Define('without', [], "Gives weight 0 to the examples of each 'FILE:3,10-12'.")
  p.Define('hooks', [], 'The Params of Hooks, which the loop calls at every step.')
  p.Define('track', [], "The trackers to log to: 'mlflow', 'wandb'.")
  p.Define('save_interval_steps', None, 'If set, save every so many steps.')
  p.Define('save_interval_seconds', 300.0, 'Save at least this often.')
  p.Define(
    'save_max_to_keep', 3, 'How many of the newest checkpoints stay; 0 keeps all.'
  )
  p.Define(
    'save_keep_checkpoint_every_n_hours', 0.0, 'If set, keep one this often too.'
  )
  p.Define('summary_interval_steps', 100, 'Log training metrics every so many steps.')
  p.Define('max_nonfinite_steps', 5, 'So many non-finite steps in a row stop the run.')
  p.Define('input_stall_seconds', 30.0, 'Warn when a batch takes this long to come.')
  return p


def EvalParams() -> config.Params:
  p = config.Params()
  p.Define('datasets', ['dev'], 'Those of these that exist are scored during training.')
  p.Define('interval_steps', 1000, 'Evaluate this often, and at the end; 0 is never.')
  p.Define('decode_interval_steps', 0, 'Decode this often, and at the end; 0 is never.')
  p.Define(
    'best_metric', 'loss', 'Ranks checkpoints: DATASET/NAME, or NAME on the first set.'
  )
  p.Define('best_is_highest', False, 'Whether a higher best_metric is better.')
  p.Define(
    'metrics', {}, "Decoder metrics by name, added to or in place of the task's."
  )
  p.Define(
    'samples_per_summary', 0, 'If set, evaluate about this many examples, not all.'
  )
  p.Define('decoder_samples_per_summary', None, 'The same for decoding, if it differs.')
  p.Define('start_eval_after', 0, 'No periodic evaluation before this step.')
  p.Define('start_decoder_after', 0, 'No periodic decoding before this step.')
  p.Define('eval_all_checkpoints', False, 'Whether a following evaluator skips none.')
  p.Define('decode_all_checkpoints', False, 'Whether a following decoder skips none.')
  p.Define('follow_patience_seconds', 20.0, 'How long a follower outlasts its trainer.')
  p.Define(
    'load_checkpoint_from', '', 'If set, evaluators read this checkpoint instead.'
  )
  return p


def LearnerParams(train: config.Params) -> list[config.InstantiableParams]:
  """Returns the config of each learner that `train` describes."""
  single = optim.Learner.Params()
  repeated = [name for name in single.GetKeys() if name not in _LEARNER_ONLY]
  if not train.learner:
    return [single.Set(**{name: train.Get(name) for name in repeated})]
  for name in repeated:
    if train.Get(name) != single.Get(name):
      message = f'train.{name} has no effect, since train.learner is set. Set it there.'
      if any(f.flag for k, f in params_lib.AllFields(train) if k.split('.')[0] == name):
        raise errors.ConfigError(message)
      logging.getLogger(__name__).warning(message)
  learners: Any = (
    [train.learner] if isinstance(train.learner, config.Params) else train.learner
  )
  if len({learner.name for learner in learners}) < len(learners):
    raise errors.ConfigError('Each of train.learner needs a name of its own.')
  return list(learners)


def MeshShape(mesh: Any) -> dict[str, int]:
  """Returns the size of each axis of `plan.mesh`, in order; nothing for one device."""
  if mesh in ('', 'none', None):
    return {}
  form = rf' *({"|".join(MESH_AXES)}):([1-9][0-9]{{0,5}}) *'
  found = [re.fullmatch(form, part) for part in str(mesh).split(',')]
  shape = {match[1]: int(match[2]) for match in found if match}
  if len(shape) < len(found):
    raise errors.ConfigError(
      "task.train.plan.mesh must give a size of 1 or more to any of 'data', 'fsdp', "
      f"'model' and 'expert', as in 'fsdp:4,model:2', or be 'none'; got {mesh!r}."
    )
  if (size := math.prod(shape.values())) > _MOST_DEVICES:
    raise errors.ConfigError(
      f'The mesh {mesh!r} has {size} devices, and the most is {_MOST_DEVICES}.'
    )
  return shape if size > 1 else {}


_LEAST = {
  'train.max_steps': 0,
  'train.ema_decay': 0,
  'train.plan.stall_seconds': 1,
  'train.early_stop.window': 0,
  'train.save_interval_steps': 0,
  'train.save_interval_seconds': 0,
  'train.save_max_to_keep': 0,
  'train.summary_interval_steps': 0,
  'train.max_nonfinite_steps': 1,
  'train.input_stall_seconds': 0,
  'eval.follow_patience_seconds': 0,
  'eval.interval_steps': 0,
  'eval.decode_interval_steps': 0,
  'eval.samples_per_summary': 0,
}


def Check(task: config.Params) -> None:
  for path, least in _LEAST.items():
    value = task.Get(path)
    if value is not None and not (isinstance(value, int | float) and value >= least):
      raise errors.ConfigError(f'task.{path} must be at least {least}; got {value!r}.')
  if task.train.ema_decay >= 1:
    raise errors.ConfigError('task.train.ema_decay must be below 1.')
  for name in 'microbatches', 'lanes', 'replicas', 'workers', 'stages':
    value = task.train.plan.Get(name)
    if not (type(value) is int and value >= 1) and (name, value) != ('stages', None):
      raise errors.ConfigError(
        f'task.train.plan.{name} must be at least 1, and whole; got {value!r}.'
      )
    errors.RequireAtMost(f'task.train.plan.{name}', value or 1, _MOST_DEVICES)
  if task.train.plan.stall_seconds in (None, math.inf):
    raise errors.ConfigError('task.train.plan.stall_seconds must be a finite number.')
  MeshShape(task.train.plan.mesh)
  if task.train.plan.schedule not in ('1f1b', 'gpipe'):
    raise errors.ConfigError("task.train.plan.schedule must be '1f1b' or 'gpipe'.")
  if task.train.plan.xla not in (None, True, False, 'gpu'):
    raise errors.ConfigError("task.train.plan.xla must be True, False, None or 'gpu'.")
  if not isinstance(task.random_seed, int | None):
    raise errors.ConfigError(
      f'The seed must be a whole number; got {task.random_seed!r}.'
    )
