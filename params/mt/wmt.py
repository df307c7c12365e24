"""Full-size recipes for WMT. Only their configs have been checked, not their scores."""

from lingo import config, model, optim
from lingo.params.mt import text


@config.RegisterSingleTaskModel
class ProgressiveBig(text.Big):
  """The big Transformer, grown by stacking from 3 layers a side to 6 and then 12."""

  NUM_LAYERS = 12
  LEARNING_RATE = 0.0625
  WARMUP_STEPS = 5000
  SCHEDULE_STEPS = 140_000

  def Task(self) -> config.InstantiableParams:
    p = super().Task()
    p.train.optimizer = optim.Adam.ParamsA()
    p.train.lr_schedule.model_dim = 1  # So the rate is LEARNING_RATE / sqrt(step).
    p.train.stages = [
      model.Stage(steps, {'encoder.num_layers': depth, 'decoder.num_layers': depth})
      for depth, steps in (
        (self.NUM_LAYERS // 4, 20_000),
        (self.NUM_LAYERS // 2, 20_000),
      )
    ]
    p.train.stages.append(model.Stage(100_000))
    return p
