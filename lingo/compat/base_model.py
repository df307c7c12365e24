"""`lingvo.core.base_model`."""

from lingo import config
from lingo.compat import _refusals
from lingo.model import BaseTask

__all__ = ['BaseTask', 'SingleTaskModel']
__getattr__ = _refusals.ForModule(__name__, __all__)


class SingleTaskModel(config.Configurable):
  """A task with its input, as Lingvo's tests build them. A `Session` trains."""

  @classmethod
  def Params(
    cls, task_params: config.InstantiableParams | None = None
  ) -> config.InstantiableParams:
    p = super().Params()
    p.Define('task', task_params, 'The model, with its training.')
    p.Define('input', None, "The input. Default: the task's.")
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    self.tasks = [p.task.Copy().Set(input=p.input or p.task.input).Instantiate()]

  def GetTask(self) -> BaseTask:
    return self.tasks[0]
