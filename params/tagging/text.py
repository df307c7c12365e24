"""Taggers for a folder of one's own JSON Lines or CoNLL files, trained from scratch."""

from lingo import config, core, data, layers, model, optim, text
from lingo.params import warmup
from lingo.tasks import bert


class _Tagging:
  ENCODING = 'utf-8'  # Of files that have no byte-order mark.
  TOKEN_COLUMN = 'tokens'
  VOCAB_SIZE = 1024
  MAX_LENGTH = 96
  TOKEN_BUDGET = 768  # Rows x length of a batch.
  NUM_LAYERS = 2
  MODEL_DIM = 96
  NUM_HEADS = 4
  DROPOUT = 0.2
  LEARNING_RATE = 3e-3
  WARMUP_STEPS = 50
  SCHEDULE_STEPS = 1000

  datadir: str | None

  def _Input(self, split: str, column: str) -> config.InstantiableParams | None:
    def Of(split: str) -> config.InstantiableParams | None:
      source = data.FindSplit(
        self.datadir,
        split,
        bert.TAGGED_ENDINGS,
        any_name=True,
        encoding=self.ENCODING,
        others=data.TableEndings(),
      )
      return source and bert.TaggedTextInput.Params().Set(
        file_datasource=source,
        token_column=self.TOKEN_COLUMN,
        tag_column=column,
        label_names=data.FindClassNames(source, self.datadir, column),
        tokenizer=text.WpmTokenizer.Params().Set(vocab_size=self.VOCAB_SIZE),
        max_length=self.MAX_LENGTH,
        token_budget=self.TOKEN_BUDGET,
        num_buckets=2,  # Each shape is compiled.
      )

    p, train = Of(split), Of('train')
    assert train
    return p and p.Set(class_names=bert.FindTags(train, self.datadir))

  def _Tagger(self) -> config.InstantiableParams:
    p = bert.Tagger.Params().Set(
      dropout_prob=self.DROPOUT, params_init=core.WeightInit.Gaussian(0.02)
    )
    p.encoder.Set(
      model_dim=self.MODEL_DIM,
      max_length=self.MAX_LENGTH,
      num_token_types=0,
      input_dropout_prob=self.DROPOUT,
    )
    p.encoder.stack.Set(
      num_layers=self.NUM_LAYERS,
      num_atten_heads=self.NUM_HEADS,
      hidden_dim=2 * self.MODEL_DIM,
      dropout_prob=self.DROPOUT,
    )
    attention = p.encoder.stack.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl
    attention.rope_tpl = layers.RotaryPositionalEmbeddingLayer.Params()
    p.train.Set(
      optimizer=optim.AdamW.Params().Set(weight_decay=0.1),
      learning_rate=self.LEARNING_RATE,
      lr_schedule=optim.WarmupHoldDecaySchedule.Params().Set(
        warmup_steps=warmup.Steps(self),
        total_steps=self.SCHEDULE_STEPS,
        final_value=0.1,
      ),
      clip_gradient_norm_to_value=1.0,
    )
    return p


@config.RegisterSingleTaskModel
class Tiny(_Tagging, model.SingleTaskModelParams):
  """A small Transformer on the `tokens` and `tags` of train.jsonl or train.conll."""

  TAG_COLUMN = 'tags'

  def Train(self) -> config.InstantiableParams | None:
    return self._Input('train', self.TAG_COLUMN)

  def Dev(self) -> config.InstantiableParams | None:
    return self._Input('dev', self.TAG_COLUMN)

  def Test(self) -> config.InstantiableParams | None:
    return self._Input('test', self.TAG_COLUMN)

  def Task(self) -> config.InstantiableParams:
    p = self._Tagger()
    p.train.max_steps = self.SCHEDULE_STEPS
    p.eval.Set(interval_steps=250, best_metric='accuracy', best_is_highest=True)
    return p


@config.RegisterMultiTaskModel
class Joint(_Tagging, model.MultiTaskModelParams):
  """A `Tiny` for each column of tags, all on one encoder. They take turns."""

  TAG_COLUMNS: tuple[str, ...] = ('upos', 'xpos')

  def _Inputs(self, split: str) -> config.Params:
    p = config.Params()
    for column in self.TAG_COLUMNS:
      p.Define(column, self._Input(split, column), f'The input of the task {column}.')
    return p

  def Train(self) -> config.Params:
    return self._Inputs('train')

  def Dev(self) -> config.Params:
    return self._Inputs('dev')

  def Test(self) -> config.Params:
    return self._Inputs('test')

  def Model(self) -> config.InstantiableParams:
    p = model.MultiTaskModel.Params().Set(shared=['encoder'])
    for column in self.TAG_COLUMNS:
      p.task_params.Define(column, self._Tagger(), f'Predicts the column {column}.')
    p.train.max_steps = self.SCHEDULE_STEPS
    p.eval.interval_steps = 250
    return p
