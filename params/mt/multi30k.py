"""Multi30k, English to German. `--datadir` holds train, val and test_2016_flickr."""

from lingo import config, model
from lingo.params.mt import text


@config.RegisterSingleTaskModel
class Tiny(text.Tiny):
  """Three layers a side, of width 128."""

  MAX_LENGTH = 48
  BATCH_TOKENS = 44 * 48
  SCHEDULE_STEPS = 1600
  EVAL_STEPS = 800


@config.RegisterSingleTaskModel
class Best(Tiny):
  """The same model for more than twice as long, with more dropout."""

  DROPOUT = 0.2
  SCHEDULE_STEPS = 3800
  EVAL_STEPS = 1900


@config.RegisterSingleTaskModel
class Deep(Tiny):
  """Six layers a side from scratch: the baseline of `Progressive`."""

  NUM_LAYERS = 6
  SCHEDULE_STEPS = 600
  EVAL_STEPS = 50

  def Task(self) -> config.InstantiableParams:
    p = super().Task()
    p.eval.Set(decode_interval_steps=0, best_metric='loss', best_is_highest=False)
    return p


@config.RegisterSingleTaskModel
class Progressive(Deep):
  """The same model, stacked from two layers a side."""

  FIRST_LAYERS = 2
  FIRST_STEPS = 450
  LAST_STEPS = 200

  def Task(self) -> config.InstantiableParams:
    p = super().Task()
    depth = dict.fromkeys(
      ['encoder.num_layers', 'decoder.num_layers'], self.FIRST_LAYERS
    )
    hold = {'train.lr_schedule.final_value': 1.0}
    p.train.max_steps = self.FIRST_STEPS + self.LAST_STEPS
    p.train.stages = [
      model.Stage(self.FIRST_STEPS, depth | hold),
      model.Stage(
        self.LAST_STEPS,
        {
          'train.lr_schedule.warmup_steps': 10,
          'train.lr_schedule.total_steps': self.LAST_STEPS,
        },
        carry_optimizer=True,
      ),
    ]
    return p
