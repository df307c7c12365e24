"""Whisper, fine-tuned on one's own recordings."""

from lingo import config
from lingo.params import fine_tuning
from lingo.tasks import asr, pretrained


@config.RegisterSingleTaskModel
class FineTune(fine_tuning.FineTune):
  """Whisper on train.csv (`path,transcript`), with clips of up to 30 s."""

  PRETRAINED = 'openai/whisper-tiny'
  LANGUAGE = 'en'  # The code of what is spoken.
  BATCH_SIZE = 2
  LEARNING_RATE = 1e-5

  def _Split(self, split: str) -> config.InstantiableParams | None:
    source = asr.FindSpeech(self.datadir, split, self.ENCODING)
    task = self.Task()
    return source and asr.WhisperInput.Params().Set(
      file_datasource=source,
      tokenizer=pretrained.TokenizerParams(self.PRETRAINED),
      frontend=task.features,
      max_labels=task.max_length - 4,  # After the tokens that say what to do.
      batch_size=self.BATCH_SIZE,
    )

  def Task(self) -> config.InstantiableParams:
    p = pretrained.TaskParams(self.PRETRAINED, asr.WhisperModel)
    p.search.language = self.LANGUAGE
    return self._Trained(p)
