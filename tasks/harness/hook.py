"""Scores a model on benchmarks while it trains."""

import numbers
from typing import Any

from lingo import config, errors, runtime
from lingo.runtime.parallel import plan
from lingo.runtime.train import hook
from lingo.tasks.harness.model import Model


class Benchmarks(runtime.Hook):
  """Records each task's metrics as `TASK/METRIC`, in the data set `harness`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('tasks', [], "The harness's names for them.")
    p.Define('include_path', '', 'A folder with task files of your own.')
    p.Define('interval_steps', 0, 'How often. The last step is always scored.')
    p.Define('limit', None, 'If set, so many questions of each task.')
    p.Define('num_fewshot', None, "Solved examples in a prompt. Default: the task's.")
    return p

  def Begin(self, training: runtime.Training) -> None:
    p, settings = self.params, training.config.task.train.plan
    if plan.HasMesh(settings) or settings.workers > 1:
      raise errors.ConfigError(
        'Benchmarks run in one process. Score the checkpoints of this run beside it.'
      )
    library = errors.ImportExtra('lm_eval.tasks', 'harness')
    self._manager = library.TaskManager(include_path=p.include_path or None)
    for name in [x for x in p.tasks or [''] if x not in self._manager.all_tasks]:
      hint = errors.Suggest(name, self._manager.all_tasks, 0)
      raise errors.ConfigError(f'The harness has no task {name!r}.{hint}')
    self._model: Any = None
    self._ModelOf(training)

  def _ModelOf(self, training: runtime.Training) -> Model:
    position = training._position
    if self._model is None or self._model[0] is not position.model:
      self._model = (
        position.model,
        Model(runtime.Predictor._Of(training._run, position)),
      )
    return self._model[1]

  def _NeedsState(self, training: runtime.Training, step: int) -> bool:
    return hook.IsDue(step, self.params.interval_steps) or step == training.last_step

  def AfterStep(self, training: runtime.Training) -> None:
    p = self.params
    if not self._NeedsState(training, training.step):
      return
    results = errors.ImportExtra('lm_eval', 'harness').simple_evaluate(
      self._ModelOf(training),
      tasks=list(p.tasks),
      task_manager=self._manager,
      limit=p.limit,
      num_fewshot=p.num_fewshot,
      bootstrap_iters=0,
      log_samples=False,
      random_seed=None,  # Or it would seed the process's own generators anew.
      numpy_random_seed=None,
      torch_random_seed=None,
    )['results']
    values = {
      f'{task}/{name.removesuffix(",none")}': x
      for task, own in results.items()
      for name, x in own.items()
      if ',' in name and isinstance(x, numbers.Real)
    }
    training.Record('harness', values)
