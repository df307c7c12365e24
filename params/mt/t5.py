"""T5, fine-tuned on one's own pairs of texts."""

from lingo import config
from lingo.params import fine_tuning
from lingo.tasks import mt, pretrained


@config.RegisterSingleTaskModel
class FineTune(fine_tuning.FineTune):
  """FLAN-T5 on the `source` and `target` of train.jsonl, a table, or two files."""

  PRETRAINED = 'google/flan-t5-small'
  SOURCE = 'source'  # A key, a column, or a file's ending as in train.en.
  TARGET = 'target'
  COLUMNS = ''  # A table's source and target, by name or number: 'eng,deu' or '2,1'.
  PREFIX = ''  # Goes before each source, as in 'summarize: '.
  MAX_LENGTH = 256  # Training drops longer pairs.
  BATCH_TOKENS = 512
  LEARNING_RATE = 3e-4

  def _Split(self, split: str) -> config.InstantiableParams | None:
    source = mt.FindParallelText(
      self.datadir, split, self.SOURCE, self.TARGET, self.COLUMNS, self.ENCODING, True
    )
    return source and mt.TranslationInput.Params().Set(
      file_datasource=source,
      tokenizer=pretrained.TokenizerParams(self.PRETRAINED),
      source_prefix=self.PREFIX,
      max_length=self.MAX_LENGTH,
      token_budget=self.BATCH_TOKENS,
      num_buckets=3 if split == 'train' else 8,  # Training compiles each.
    )

  def Task(self) -> config.InstantiableParams:
    p = pretrained.TaskParams(self.PRETRAINED, mt.TranslationModel)
    p.search.max_length = self.MAX_LENGTH
    return self._Trained(p)
