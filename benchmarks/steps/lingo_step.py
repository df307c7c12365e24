"""The step that a `Session` of `lm.shakespeare.NanoGpt` takes."""

import itertools
import sys
import tempfile

import lingo
from steps import protocol


def Main(case: protocol.Gpt, *settings: str) -> None:
  lingo.TuneProcess()
  from lingo.config import overrides
  from lingo.runtime import run, step

  sizes = {
    'task.vocab_size': case.vocab,
    'MODEL_DIM': case.width,
    'BATCH_SIZE': case.batch,
    'SEQ_LEN': case.length,
    'task.input_dropout_prob': case.dropout,
    'task.stack.transformer_layer_params_tpl.tr_atten_tpl.atten_dropout_prob': case.dropout,
  }
  for block in 'tr_atten_tpl', 'tr_fflayer_tpl':
    sizes[f'task.stack.transformer_layer_params_tpl.{block}.residual_dropout_prob'] = (
      case.dropout
    )
  changes = overrides.Collect(sizes) + overrides.Collect(settings)
  with tempfile.TemporaryDirectory() as logdir:
    model = (
      run.Run(logdir, 'lm.shakespeare.NanoGpt', changes).Load(None, training=True).model
    )
  tokens = case.Tokens().astype('int32')
  batch = lingo.NestedMap(ids=tokens[:, :-1], labels=tokens[:, 1:])
  batch.weights = (batch.ids >= 0).astype('float32')
  train, steps = step.TrainStep(model), itertools.count(100)
  protocol.Serve(
    lambda: train(next(steps), batch)['loss'],
    sum(w.size for w in model.weights.values()),
  )


if __name__ == '__main__':
  Main(protocol.CASES[sys.argv[1]], *sys.argv[2:])
