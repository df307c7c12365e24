"""GPT-2, fine-tuned on one's own text."""

from lingo import config, data, errors, model, optim, rewrites
from lingo.tasks import lm, pretrained


@config.RegisterSingleTaskModel
class FineTune(model.SingleTaskModelParams):
  """A pretrained GPT-2 on train.txt, or on the only text file in the folder."""

  PRETRAINED = 'distilbert/distilgpt2'  # A name on the Hugging Face hub, or a folder.
  ENCODING = 'utf-8'  # Of files that have no byte-order mark.
  SEQ_LEN = 128
  BATCH_SIZE = 4
  LORA_RANK = 0  # If set, only adapters of this rank are trained.
  LEARNING_RATE = 1e-4
  LORA_LEARNING_RATE = 1e-3
  SCHEDULE_STEPS = 300

  def _Split(self, split: str) -> config.InstantiableParams | None:
    source = data.FindSplit(
      self.datadir, split, ['.txt'], any_name=True, encoding=self.ENCODING
    )
    return source and lm.PackedTextInput.Params().Set(
      file_datasource=source,
      tokenizer=pretrained.TokenizerParams(self.PRETRAINED),
      batch_size=self.BATCH_SIZE,
      seq_len=self.SEQ_LEN,
    )

  def Train(self) -> config.InstantiableParams | None:
    return self._Split('train')

  def Dev(self) -> config.InstantiableParams | None:
    return self._Split('dev')

  def Test(self) -> config.InstantiableParams | None:
    return self._Split('test')

  def Task(self) -> config.InstantiableParams:
    p = pretrained.TaskParams(self.PRETRAINED, lm.LanguageModel)
    if p.max_length < self.SEQ_LEN:
      raise errors.ConfigError(f'SEQ_LEN can be at most {p.max_length} for this model.')
    if self.LORA_RANK:
      p.rewrites = [*p.rewrites, rewrites.Lora.Params().Set(rank=self.LORA_RANK)]
    p.train.Set(
      max_steps=self.SCHEDULE_STEPS,
      optimizer=optim.AdamW.Params().Set(weight_decay=0.01),
      learning_rate=self.LORA_LEARNING_RATE if self.LORA_RANK else self.LEARNING_RATE,
      lr_schedule=optim.WarmupHoldDecaySchedule.Params().Set(
        warmup_steps=self.SCHEDULE_STEPS // 20,
        total_steps=self.SCHEDULE_STEPS,
        final_value=0.1,
      ),
      clip_gradient_norm_to_value=1.0,
      summary_interval_steps=10,
      save_max_to_keep=2,
    )
    p.eval.interval_steps = 100
    return p
