"""Instruction-tuned models, trained further on one's own conversations."""

from lingo import config, data, errors
from lingo.params import fine_tuning
from lingo.tasks import lm, pretrained


class _Chat(fine_tuning.FineTune):
  PRETRAINED = 'HuggingFaceTB/SmolLM2-135M-Instruct'
  SEQ_LEN = 512  # Longer conversations are cut.

  def _Input(
    self, p: config.InstantiableParams, split: str
  ) -> config.InstantiableParams | None:
    source = data.FindSplit(
      self.datadir,
      split,
      ['.jsonl', '.csv', '.tsv'],
      any_name=True,
      encoding=self.ENCODING,
      others=data.TableEndings(),
    )
    return source and p.Set(
      file_datasource=source,
      tokenizer=pretrained.TokenizerParams(self.PRETRAINED),
      max_length=self.SEQ_LEN,
    )

  def _Task(self, task: type) -> config.InstantiableParams:
    p = pretrained.TaskParams(self.PRETRAINED, task)
    if p.max_length < self.SEQ_LEN:
      raise errors.ConfigError(f'SEQ_LEN can be at most {p.max_length} for this model.')
    return self._Trained(p)


@config.RegisterSingleTaskModel
class FineTune(_Chat):
  """SmolLM2 on the `messages`, or `prompt` and `completion`, of train.jsonl."""

  BATCH_SIZE = 1  # Rows of SEQ_LEN, each packed with conversations.

  def _Split(self, split: str) -> config.InstantiableParams | None:
    p = lm.ChatInput.Params()
    if split == 'train':
      return self._Input(p.Set(pack=True, batch_size=self.BATCH_SIZE), split)
    return self._Input(p.Set(token_budget=4 * self.SEQ_LEN), split)

  def Task(self) -> config.InstantiableParams:
    return self._Task(lm.ChatModel)


@config.RegisterSingleTaskModel
class Preferences(_Chat):
  """SmolLM2, by DPO on the `prompt`, `chosen` and `rejected` of train.jsonl."""

  BATCH_TOKENS = 512  # Pairs x length of a batch.
  BETA = 0.1
  LEARNING_RATE = 5e-6
  LORA_LEARNING_RATE = 2e-4

  def _Split(self, split: str) -> config.InstantiableParams | None:
    shapes = 3 if split == 'train' else 8  # Training compiles each.
    p = lm.PreferenceInput.Params()
    return self._Input(p.Set(token_budget=self.BATCH_TOKENS, num_buckets=shapes), split)

  def Task(self) -> config.InstantiableParams:
    return self._Task(lm.PreferenceModel).Set(beta=self.BETA)
