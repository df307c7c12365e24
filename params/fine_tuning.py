"""What the recipes that start from a pretrained model share."""

from collections.abc import Sequence

from lingo import config, model, optim, rewrites


class FineTune(model.SingleTaskModelParams):
  """A subclass writes `_Split` and `Task`, which ends with `_Trained`."""

  PRETRAINED = ''  # A name on the Hugging Face hub, or a folder.
  ENCODING = 'utf-8'  # Of files that have no byte-order mark.
  LORA_RANK = 0  # If set, only adapters of this rank, and any new head, are trained.
  LEARNING_RATE = 1e-4
  LORA_LEARNING_RATE = 1e-3
  SCHEDULE_STEPS = 300

  def _Split(self, split: str) -> config.InstantiableParams | None:
    raise NotImplementedError

  def Train(self) -> config.InstantiableParams | None:
    return self._Split('train')

  def Dev(self) -> config.InstantiableParams | None:
    return self._Split('dev')

  def Test(self) -> config.InstantiableParams | None:
    return self._Split('test')

  def _Trained(
    self, p: config.InstantiableParams, warmup_parts: int = 20, new: Sequence[str] = ()
  ) -> config.InstantiableParams:
    """Sets how a task is trained. `new` selects weights that LoRA does not freeze."""
    if self.LORA_RANK:
      lora = rewrites.Lora.Params().Set(rank=self.LORA_RANK, train_also=list(new))
      p.rewrites = [*p.rewrites, lora]
    p.train.Set(
      max_steps=self.SCHEDULE_STEPS,
      optimizer=optim.AdamW.Params().Set(weight_decay=0.01),
      learning_rate=self.LORA_LEARNING_RATE if self.LORA_RANK else self.LEARNING_RATE,
      lr_schedule=optim.WarmupHoldDecaySchedule.Params().Set(
        warmup_steps=self.SCHEDULE_STEPS // warmup_parts,
        total_steps=self.SCHEDULE_STEPS,
        final_value=0.1,
      ),
      clip_gradient_norm_to_value=1.0,
      summary_interval_steps=10,
      save_max_to_keep=2,
    )
    p.eval.interval_steps = 100
    return p
