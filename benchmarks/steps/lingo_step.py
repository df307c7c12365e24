"""The step that a `Session` takes, for the registered experiment nearest to each case."""

import itertools
import sys
import tempfile

import numpy as np

import lingo
from steps import protocol

_ADAM = {
  'task.train.optimizer': 'Adam',
  'task.train.lr_schedule': 'Constant',
  'LEARNING_RATE': 1e-3,
}


def Gpt(case: protocol.Gpt):
  layer = 'task.stack.transformer_layer_params_tpl'
  settings = {
    'task.vocab_size': case.vocab,
    'MODEL_DIM': case.width,
    'BATCH_SIZE': case.batch,
    'SEQ_LEN': case.length,
    'task.input_dropout_prob': case.dropout,
    f'{layer}.tr_atten_tpl.atten_dropout_prob': case.dropout,
    f'{layer}.tr_atten_tpl.residual_dropout_prob': case.dropout,
    f'{layer}.tr_fflayer_tpl.residual_dropout_prob': case.dropout,
  }
  tokens = case.Tokens().astype('int32')
  batch = lingo.NestedMap(ids=tokens[:, :-1], labels=tokens[:, 1:])
  batch.weights = np.ones(batch.ids.shape, 'float32')
  return 'lm.shakespeare.NanoGpt', settings, batch


def Translator(case: protocol.Translator):
  source, _, target = case.Tokens().astype('int32')
  zeros = np.zeros(source.shape, 'float32')
  batch = lingo.NestedMap(
    source=source, source_paddings=zeros, target=target, target_paddings=zeros
  )
  return 'mt.text.Tiny', _ADAM, batch


def ConvNet(case: protocol.ConvNet):
  images, labels = case.Examples()
  batch = lingo.NestedMap(image=images, label=labels.astype('int32'))
  batch.weight = np.ones(case.batch, 'float32')
  return 'image.fashion_mnist.ConvNet', _ADAM, batch


def Build(case, *changes: str):
  """Returns the model, its step and its batch."""
  from lingo.config import overrides
  from lingo.runtime import run
  from lingo.runtime.parallel import train_step

  name, settings, batch = globals()[type(case).__name__](case)
  given = overrides.Collect(settings) + overrides.Collect(changes)
  with tempfile.TemporaryDirectory() as logdir:
    model = run.Run(logdir, name, given, datadir=logdir).Load(None, training=True).model
  return model, train_step.TrainStep(model), batch


def Main(case, *changes: str) -> None:
  lingo.TuneProcess()
  (model, train, batch), steps = Build(case, *changes), itertools.count(100)
  protocol.Serve(
    lambda: train(next(steps), batch)['loss'],
    sum(w.size for w in model.weights.values()),
  )


if __name__ == '__main__':
  Main(protocol.CASES[sys.argv[1]], *sys.argv[2:])
