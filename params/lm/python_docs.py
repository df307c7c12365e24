"""The demo: a language model of the text that ships inside Python."""

from typing import Any

from lingo import config, data
from lingo.params.lm import text
from lingo.tasks import lm


def _Source(kinds: str, **fields: Any) -> config.InstantiableParams:
  return lm.PythonDocsSource.Params().Set(file_pattern=kinds, holdout=0.03, **fields)


@config.RegisterSingleTaskModel
class Demo(text.Tiny):
  """Learns from Python's own documentation, and then from its code too. No download."""

  VOCAB_SIZE = 1024
  NUM_LAYERS = 2
  SCHEDULE_STEPS = 1000
  PROSE_ONLY_STEPS = 300

  def Train(self) -> config.InstantiableParams:
    curriculum = data.CurriculumDataSource.Params().Set(
      sub=[_Source('prose'), _Source('prose,code', weights=[0.75, 0.25])],
      boundaries=[self.PROSE_ONLY_STEPS],
    )
    return self._Input(curriculum)

  def Dev(self) -> config.InstantiableParams:
    return self._Input(_Source('prose', read_holdout=True))

  def Test(self) -> None:
    return None

  def Task(self) -> config.InstantiableParams:
    p = super().Task()
    p.eval.interval_steps = 200
    return p
