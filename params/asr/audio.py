"""Recognisers for one's own recordings."""

from lingo import config, layers, model, optim
from lingo.params import warmup
from lingo.tasks import asr


@config.RegisterSingleTaskModel
class Conformer(model.SingleTaskModelParams):
  """A small Conformer that spells characters, on train.csv (`path,transcript`)."""

  ENCODING = 'utf-8'  # Of files that have no byte-order mark.
  SAMPLE_RATE = 16000
  NUM_BINS = 80
  MAX_FRAMES = 3000  # Training drops longer utterances. A frame is 10 ms.
  BATCH_FRAMES = 6000
  STRIDE = 3
  NUM_LAYERS = 6
  MODEL_DIM = 144
  NUM_HEADS = 4
  KERNEL_SIZE = 15
  DROPOUT = 0.1
  LEARNING_RATE = 3e-3
  WARMUP_STEPS = 100
  SCHEDULE_STEPS = 10_000  # Past it, training goes on at a fiftieth of the rate.
  EVAL_STEPS = 500

  def _Input(self, split: str) -> config.InstantiableParams | None:
    source = asr.FindSpeech(
      self.datadir, split, self.ENCODING, ['.tfrecord', '.tfrecords']
    )
    if source is None:
      return None
    p = asr.SpeechInput.Params().Set(
      file_datasource=source, token_budget=self.BATCH_FRAMES
    )
    p.frontend.Set(sample_rate=self.SAMPLE_RATE, num_bins=self.NUM_BINS)
    return p.Set(max_length=self.MAX_FRAMES if split == 'train' else None)

  def Train(self) -> config.InstantiableParams | None:
    return self._Input('train')

  def Dev(self) -> config.InstantiableParams | None:
    return self._Input('dev')

  def Test(self) -> config.InstantiableParams | None:
    return self._Input('test')

  def Task(self) -> config.InstantiableParams:
    p = asr.CtcModel.Params().Set(stride=self.STRIDE, num_layers=self.NUM_LAYERS)
    p.encoder = layers.ConformerLayer.CommonParams(
      input_dim=self.MODEL_DIM,
      atten_num_heads=self.NUM_HEADS,
      kernel_size=self.KERNEL_SIZE,
      fflayer_hidden_dim=3 * self.MODEL_DIM,
    )
    for block in p.encoder.fflayer_start_tpl, p.encoder.fflayer_end_tpl:
      block.residual_dropout_prob = self.DROPOUT
    p.encoder.lconv_tpl.dropout_prob = self.DROPOUT
    p.encoder.lconv_tpl.conv_norm_layer_tpl.decay = 0.98
    p.train.Set(
      max_steps=self.SCHEDULE_STEPS,
      optimizer=optim.AdamW.Params().Set(beta2=0.98, weight_decay=0.1),
      learning_rate=self.LEARNING_RATE,
      lr_schedule=optim.WarmupHoldDecaySchedule.Params().Set(
        warmup_steps=warmup.Steps(self),
        total_steps=self.SCHEDULE_STEPS,
        final_value=0.02,
      ),
      clip_gradient_norm_to_value=1.0,
    )
    p.eval.Set(interval_steps=self.EVAL_STEPS, decode_interval_steps=self.EVAL_STEPS)
    return p
