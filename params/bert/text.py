"""BERT, fine-tuned on one's own text."""

import functools
from collections.abc import Sequence

from lingo import config, data, errors
from lingo.params import fine_tuning
from lingo.tasks import bert, pretrained


class _FineTune(fine_tuning.FineTune):
  PRETRAINED = 'google-bert/bert-base-uncased'  # A name on the hub, or a folder.
  MAX_LENGTH = 128
  TOKEN_BUDGET = 512  # Rows x length of a batch.
  LEARNING_RATE = 3e-5
  LORA_LEARNING_RATE = 5e-4

  def _Input(
    self, p: config.InstantiableParams, split: str, endings: list[str]
  ) -> config.InstantiableParams | None:
    source = data.FindSplit(
      self.datadir,
      split,
      endings,
      any_name=True,
      encoding=self.ENCODING,
      others=data.TableEndings(),
    )
    if source and 'label_names' in p:
      column = p.tag_column if 'tag_column' in p else p.label_column
      p.label_names = data.FindClassNames(source, self.datadir, column)
    return source and p.Set(
      file_datasource=source,
      tokenizer=pretrained.TokenizerParams(self.PRETRAINED),
      max_length=self.MAX_LENGTH,
      token_budget=self.TOKEN_BUDGET,
      num_buckets=2,  # Each shape is compiled.
    )

  def _Task(self, task: type, new: list[str]) -> config.InstantiableParams:
    p = pretrained.TaskParams(self.PRETRAINED, task)
    if (most := p.encoder.max_length) < self.MAX_LENGTH:
      raise errors.ConfigError(f'MAX_LENGTH can be at most {most} for this model.')
    return self._Trained(p, warmup_parts=10, new=new)


@config.RegisterSingleTaskModel
class MaskedLm(_FineTune):
  """A pretrained BERT, trained further on train.txt or the only text file there."""

  def _Split(self, split: str) -> config.InstantiableParams | None:
    mask = pretrained.SpecialToken(self.PRETRAINED, 'mask_token')
    return self._Input(
      bert.MaskedTextInput.Params().Set(mask_token=mask), split, ['.txt']
    )

  def Task(self) -> config.InstantiableParams:
    return self._Task(bert.MaskedLanguageModel, [])


@config.RegisterSingleTaskModel
class Classifier(_FineTune):
  """A pretrained BERT on the `text` and `label` of train.csv, or of the only table."""

  TEXT_COLUMN = 'text'
  PAIR_COLUMN = ''  # If set, the column of a second text.
  LABEL_COLUMN = 'label'
  CLASS_NAMES: tuple[str, ...] = ()  # Default: the labels of the training file.

  def _Table(self, split: str) -> config.InstantiableParams | None:
    p = bert.LabelledTextInput.Params().Set(
      text_column=self.TEXT_COLUMN,
      pair_column=self.PAIR_COLUMN,
      label_column=self.LABEL_COLUMN,
    )
    return self._Input(p, split, ['.csv', '.tsv', '.jsonl'])

  @functools.cached_property
  def _class_names(self) -> Sequence[str]:
    train = self._Table('train')
    assert train
    return self.CLASS_NAMES or bert.FindClasses(train, self.datadir)

  def _Split(self, split: str) -> config.InstantiableParams | None:
    p = self._Table(split)
    return p and p.Set(class_names=list(self._class_names))

  def Task(self) -> config.InstantiableParams:
    p = self._Task(bert.Classifier, ['pooler', 'softmax'])
    p.eval.Set(best_metric='accuracy', best_is_highest=True)
    return p


@config.RegisterSingleTaskModel
class Tagger(_FineTune):
  """A pretrained BERT on the `tokens` and `tags` of train.jsonl or train.conll."""

  TOKEN_COLUMN = 'tokens'
  TAG_COLUMN = 'tags'
  CLASS_NAMES: tuple[str, ...] = ()  # Default: the tags of the training file.
  LEARNING_RATE = 1e-4

  def _Sentences(self, split: str) -> config.InstantiableParams | None:
    p = bert.TaggedTextInput.Params().Set(
      token_column=self.TOKEN_COLUMN, tag_column=self.TAG_COLUMN
    )
    return self._Input(p, split, bert.TAGGED_ENDINGS)

  @functools.cached_property
  def _class_names(self) -> Sequence[str]:
    train = self._Sentences('train')
    assert train
    return self.CLASS_NAMES or bert.FindTags(train, self.datadir)

  def _Split(self, split: str) -> config.InstantiableParams | None:
    p = self._Sentences(split)
    return p and p.Set(class_names=list(self._class_names))

  def Task(self) -> config.InstantiableParams:
    p = self._Task(bert.Tagger, ['softmax'])
    p.eval.Set(best_metric='accuracy', best_is_highest=True)
    return p
