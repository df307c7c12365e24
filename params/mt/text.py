"""Translators for a folder of one's own parallel text."""

from lingo import config, core, model, optim, text
from lingo.params import warmup
from lingo.tasks import mt


@config.RegisterSingleTaskModel
class Base(model.SingleTaskModelParams):
  """The base Transformer of "Attention Is All You Need", with the norms in front."""

  SOURCE = 'en'
  TARGET = 'de'
  COLUMNS = ''  # A table's source and target, by name or number: 'eng,deu' or '2,1'.
  ENCODING = 'utf-8'  # Of files that have no byte-order mark.
  VOCAB_SIZE = 32000
  MAX_LENGTH = 256  # Training drops longer pairs.
  BATCH_TOKENS = 25000
  PACK = False  # Whether rows of MAX_LENGTH hold several pairs, in place of buckets.
  NUM_LAYERS = 6
  MODEL_DIM = 512
  HIDDEN_DIM = 2048
  NUM_HEADS = 8
  DROPOUT = 0.1
  LEARNING_RATE = 1.0
  WARMUP_STEPS = 4000
  SCHEDULE_STEPS = 100_000
  EVAL_STEPS = 5000

  def _Input(self, split: str) -> config.InstantiableParams | None:
    source = mt.FindParallelText(
      self.datadir, split, self.SOURCE, self.TARGET, self.COLUMNS, self.ENCODING
    )
    if source is None:
      return None
    p = mt.TranslationInput.Params().Set(
      file_datasource=source,
      tokenizer=text.WpmTokenizer.Params().Set(vocab_size=self.VOCAB_SIZE),
    )
    if split != 'train':
      return p.Set(
        token_budget=1024, num_buckets=16, max_length=max(256, self.MAX_LENGTH)
      )
    if self.PACK:
      rows = max(1, self.BATCH_TOKENS // self.MAX_LENGTH)
      return p.Set(pack=True, batch_size=rows, max_length=self.MAX_LENGTH)
    return p.Set(token_budget=self.BATCH_TOKENS, max_length=self.MAX_LENGTH)

  def Train(self) -> config.InstantiableParams | None:
    return self._Input('train')

  def Dev(self) -> config.InstantiableParams | None:
    return self._Input('dev')

  def Test(self) -> config.InstantiableParams | None:
    return self._Input('test')

  def Task(self) -> config.InstantiableParams:
    p = mt.TranslationModel.Params().Set(
      model_dim=self.MODEL_DIM, input_dropout_prob=self.DROPOUT
    )
    p.emb.params_init = core.WeightInit.Gaussian(self.MODEL_DIM**-0.5)
    for stack in p.encoder, p.decoder:
      stack.Set(
        num_layers=self.NUM_LAYERS,
        num_atten_heads=self.NUM_HEADS,
        hidden_dim=self.HIDDEN_DIM,
      )
      layer = stack.transformer_layer_params_tpl
      layer.tr_atten_tpl.atten_tpl.Set(use_bias=False, enable_per_dim_scale=False)
      for block in layer.tr_atten_tpl, layer.tr_fflayer_tpl:
        block.residual_dropout_prob = self.DROPOUT
    schedule = optim.TransformerSchedule.Params().Set(
      warmup_steps=self.WARMUP_STEPS, model_dim=self.MODEL_DIM
    )
    p.train.Set(
      max_steps=self.SCHEDULE_STEPS,
      optimizer=optim.Adam.ParamsB(),
      learning_rate=self.LEARNING_RATE,
      lr_schedule=warmup.Shortened(schedule, warmup.Steps(self)),
    )
    p.eval.Set(
      interval_steps=self.EVAL_STEPS,
      decode_interval_steps=self.EVAL_STEPS,
      best_metric='bleu',
      best_is_highest=True,
    )
    return p


@config.RegisterSingleTaskModel
class Big(Base):
  """That paper's big Transformer."""

  MODEL_DIM = 1024
  HIDDEN_DIM = 4096
  NUM_HEADS = 16
  DROPOUT = 0.3
  SCHEDULE_STEPS = 300_000


@config.RegisterSingleTaskModel
class Tiny(Base):
  """A translator that a CPU trains in minutes, on train.SOURCE and train.TARGET."""

  VOCAB_SIZE = 4096
  MAX_LENGTH = 64
  BATCH_TOKENS = 2048
  PACK = True
  NUM_LAYERS = 3
  MODEL_DIM = 128
  HIDDEN_DIM = 384
  NUM_HEADS = 4
  LEARNING_RATE = 6e-3
  WARMUP_STEPS = 100
  SCHEDULE_STEPS = 2000  # Past it, training goes on at a fiftieth of the rate.
  EVAL_STEPS = 500

  def Task(self) -> config.InstantiableParams:
    p = super().Task()
    p.train.Set(
      optimizer=optim.Muon.Params().Set(weight_decay=0.1),
      lr_schedule=optim.WarmupHoldDecaySchedule.Params().Set(
        warmup_steps=warmup.Steps(self),
        total_steps=self.SCHEDULE_STEPS,
        final_value=0.02,
      ),
      clip_gradient_norm_to_value=1.0,
    )
    return p
