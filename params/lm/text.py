"""Language models for a folder of one's own text."""

from lingo import config, core, data, layers, model, optim, text
from lingo.params import warmup
from lingo.tasks import lm


@config.RegisterSingleTaskModel
class Tiny(model.SingleTaskModelParams):
  """A small Transformer on a folder's text: lines, or the `text` column of tables."""

  ENCODING = 'utf-8'  # Of files that have no byte-order mark.
  VOCAB_SIZE = 2048
  SEQ_LEN = 64
  BATCH_SIZE = 16
  NUM_LAYERS = 4
  MODEL_DIM = 128
  NUM_HEADS = 4
  DROPOUT = 0.0
  LEARNING_RATE = 4e-3
  WARMUP_STEPS = 50
  SCHEDULE_STEPS = 2000  # Past it, training goes on at a tenth of the rate.

  def _Input(self, source: config.Params) -> config.InstantiableParams:
    return lm.PackedTextInput.Params().Set(
      file_datasource=source,
      tokenizer=text.WpmTokenizer.Params().Set(vocab_size=self.VOCAB_SIZE),
      batch_size=self.BATCH_SIZE,
      seq_len=self.SEQ_LEN,
    )

  def _Split(self, split: str) -> config.InstantiableParams | None:
    source = data.FindSplit(
      self.datadir,
      split,
      ['.txt'],
      any_name=True,
      encoding=self.ENCODING,
      others=data.TableEndings(),
    )
    return source and self._Input(source)

  def Train(self) -> config.InstantiableParams | None:
    return self._Split('train')

  def Dev(self) -> config.InstantiableParams | None:
    return self._Split('dev')

  def Test(self) -> config.InstantiableParams | None:
    return self._Split('test')

  def _Model(self) -> config.InstantiableParams:
    p = lm.LanguageModel.Params().Set(model_dim=self.MODEL_DIM, position_emb=None)
    p.softmax.use_bias = False
    p.stack.Set(
      num_layers=self.NUM_LAYERS,
      num_atten_heads=self.NUM_HEADS,
      hidden_dim=4 * self.MODEL_DIM,
    )
    p.stack.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl.Set(
      rope_tpl=layers.RotaryPositionalEmbeddingLayer.Params(),
      use_bias=False,
      enable_per_dim_scale=False,
    )
    return p

  def Task(self) -> config.InstantiableParams:
    p = self._Model().Set(
      input_dropout_prob=self.DROPOUT, params_init=core.WeightInit.Gaussian(0.02)
    )
    p.stack.dropout_prob = self.DROPOUT
    p.train.Set(
      max_steps=self.SCHEDULE_STEPS,
      optimizer=optim.Muon.Params(),
      learning_rate=self.LEARNING_RATE,
      lr_schedule=optim.WarmupHoldDecaySchedule.Params().Set(
        warmup_steps=warmup.Steps(self),
        total_steps=self.SCHEDULE_STEPS,
        final_value=0.1,
      ),
      clip_gradient_norm_to_value=1.0,
    )
    p.eval.interval_steps = 500
    return p


@config.RegisterSingleTaskModel
class Modern(Tiny):
  """`Tiny` in the shape of today's decoders, which transformers can load."""

  NUM_KV_HEADS = 2
  QK_NORM = True  # As Qwen 3 has it. Without, the model is a Llama or a Mistral.
  WINDOW = 0  # If set, a token sees so many, itself included.

  def _Model(self) -> config.InstantiableParams:
    p = lm.ModernParams(
      model_dim=self.MODEL_DIM,
      hidden_dim=3 * self.MODEL_DIM,
      num_layers=self.NUM_LAYERS,
      num_heads=self.NUM_HEADS,
      num_kv_heads=self.NUM_KV_HEADS,
    )
    p.stack.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl.Set(
      qk_norm_tpl=p.stack.layernorm_tpl.Copy() if self.QK_NORM else None,
      window=self.WINDOW,
    )
    return p


@config.RegisterSingleTaskModel
class Moe(Tiny):
  """`Tiny` with experts of half its hidden width, so a token's two cost what it did."""

  NUM_EXPERTS = 8

  def Task(self) -> config.InstantiableParams:
    p = super().Task()
    p.stack.hidden_dim //= 2
    experts = layers.MoeFeedForwardLayer.Params().Set(num_experts=self.NUM_EXPERTS)
    p.stack.transformer_layer_params_tpl.tr_fflayer_tpl = experts
    return p
