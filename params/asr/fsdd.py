"""The Free Spoken Digit Dataset. `--datadir` holds train.csv, test.csv and the audio."""

from lingo import config
from lingo.params.asr import audio


@config.RegisterSingleTaskModel
class Conformer(audio.Conformer):
  """Spells spoken digits, with no word list."""

  SAMPLE_RATE = 8000
  NUM_BINS = 40
  MAX_FRAMES = 240
  BATCH_FRAMES = 1600
  STRIDE = 2
  NUM_LAYERS = 3
  MODEL_DIM = 80
  SCHEDULE_STEPS = 3000

  def Task(self) -> config.InstantiableParams:
    p = super().Task()
    p.augment.Set(freq_mask_max_ratio=0.2, time_mask_count=2, time_mask_max_ratio=0.15)
    return p
