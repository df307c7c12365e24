"""Character models of Tiny Shakespeare. `--datadir` is the folder of its input.txt."""

import os

from lingo import config, core, data, layers, model, optim, text
from lingo.params import warmup
from lingo.tasks import lm


@config.RegisterSingleTaskModel
class NanoGpt(model.SingleTaskModelParams):
  """nanoGPT's recipe for a CPU: 4 layers of width 128, for 2,000 steps."""

  NUM_LAYERS = 4
  MODEL_DIM = 128
  NUM_HEADS = 4
  SEQ_LEN = 64
  BATCH_SIZE = 12
  LEARNING_RATE = 1e-3
  STEPS = 2000
  ENCODING = 'utf-8'  # Of files that have no byte-order mark.

  def _Input(self, span: tuple[float, float]) -> config.InstantiableParams:
    source = data.SimpleDataSource.Params().Set(
      file_pattern='input.txt', span=span, encoding=self.ENCODING
    )
    if data.FileKinds(self.datadir) and not os.path.exists(f'{self.datadir}/input.txt'):
      split, others = 'dev' if span[0] else 'train', data.TableEndings()
      found = data.FindSplit(
        self.datadir, split, ['.txt'], None, True, self.ENCODING, others
      )
      source = found if found and found.file_pattern != 'input.txt' else source
    return lm.PackedTextInput.Params().Set(
      file_datasource=source,
      tokenizer=text.CharTokenizer.Params(),
      batch_size=self.BATCH_SIZE,
      seq_len=self.SEQ_LEN,
    )

  def Train(self) -> config.InstantiableParams:
    return self._Input((0.0, 0.9))

  def Dev(self) -> config.InstantiableParams:
    return self._Input((0.9, 1.0))

  def Task(self) -> config.InstantiableParams:
    p = lm.LanguageModel.Params().Set(
      model_dim=self.MODEL_DIM, params_init=core.WeightInit.Gaussian(0.02)
    )
    p.softmax.use_bias = False
    p.stack.Set(
      num_layers=self.NUM_LAYERS,
      num_atten_heads=self.NUM_HEADS,
      hidden_dim=4 * self.MODEL_DIM,
    )
    layer = p.stack.transformer_layer_params_tpl
    layer.tr_atten_tpl.atten_tpl.Set(use_bias=False, enable_per_dim_scale=False)
    layer.tr_fflayer_tpl.activation = 'GELU'
    layer.tr_fflayer_tpl.fflayer_tpl.has_bias = False
    for norm in (
      p.stack.layernorm_tpl,
      layer.tr_atten_tpl.ln_tpl,
      layer.tr_fflayer_tpl.ln_tpl,
    ):
      norm.Set(bias=False, epsilon=1e-5)
    p.train.Set(
      max_steps=self.STEPS,
      optimizer=optim.AdamW.Params().Set(beta2=0.99, weight_decay=0.1),
      learning_rate=self.LEARNING_RATE,
      lr_schedule=optim.WarmupCosineSchedule.Params().Set(
        warmup_steps=warmup.Within(100, self.STEPS),
        total_steps=self.STEPS,
        final_value=0.1,
      ),
      clip_gradient_norm_to_value=1.0,
    )
    p.train.plan.lanes = 2  # The fastest on two cores. `lingo tune` tries the others.
    return p


@config.RegisterSingleTaskModel
class Fast(NanoGpt):
  """The same size, and that loss in far fewer steps: Muon, and rotary positions."""

  LEARNING_RATE = 1.6e-2
  STEPS = 290

  def Task(self) -> config.InstantiableParams:
    p = (
      super().Task().Set(position_emb=None, params_init=core.WeightInit.Gaussian(0.05))
    )
    attention = p.stack.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl
    attention.rope_tpl = layers.RotaryPositionalEmbeddingLayer.Params().Set(
      max_timescale=100
    )
    p.train.plan.lanes = 1  # Two gain nothing in so short a run.
    p.train.Set(
      optimizer=optim.Muon.Params(),
      lr_schedule=optim.WarmupHoldDecaySchedule.Params().Set(
        warmup_steps=warmup.Within(10, self.STEPS),
        decay_start=self.STEPS // 3,
        total_steps=self.STEPS,
        final_value=0.02,
      ),
    )
    return p
