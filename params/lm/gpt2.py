"""GPT-2, fine-tuned on one's own text."""

from lingo import config, data, errors
from lingo.params import fine_tuning
from lingo.tasks import lm, pretrained


@config.RegisterSingleTaskModel
class FineTune(fine_tuning.FineTune):
  """A pretrained decoder on train.txt or train.jsonl, or the only such file there."""

  PRETRAINED = 'distilbert/distilgpt2'  # A name on the Hugging Face hub, or a folder.
  SEQ_LEN = 128
  BATCH_SIZE = 4

  def _Endings(self) -> list[str]:
    """A table is read only where there is no text file."""
    kinds = data.FileKinds(self.datadir)
    return ['.jsonl', '.txt'] if kinds and '.txt' not in kinds else ['.txt']

  def _Split(self, split: str) -> config.InstantiableParams | None:
    source = data.FindSplit(
      self.datadir,
      split,
      self._Endings(),
      any_name=True,
      encoding=self.ENCODING,
      others=data.TableEndings(),
    )
    return source and lm.PackedTextInput.Params().Set(
      file_datasource=source,
      tokenizer=pretrained.TokenizerParams(self.PRETRAINED),
      batch_size=self.BATCH_SIZE,
      seq_len=self.SEQ_LEN,
    )

  def Task(self) -> config.InstantiableParams:
    p = pretrained.TaskParams(self.PRETRAINED, lm.LanguageModel)
    if p.max_length < self.SEQ_LEN:
      raise errors.ConfigError(f'SEQ_LEN can be at most {p.max_length} for this model.')
    return self._Trained(p)
