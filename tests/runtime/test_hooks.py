import io
import json
import os
import signal

import numpy as np
import pytest
import tensorflow as tf

import lingo
import toys
from lingo import core, errors, layers, runtime
from lingo.runtime.train import compiling


class Summing(runtime.Hook):
  @classmethod
  def Params(cls):
    p = super().Params()
    p.Define('stop_at', 0, 'The step at which it stops the run.')
    return p

  def AfterStep(self, training):
    self.state['sum'] = self.state.get('sum', np.float64(0)) + training.metrics['loss']
    bias = training.weights['net.fc[1].b'][0]
    training.Record('mine', {'sum': self.state['sum'], 'bias': bias})
    if training.step == self.params.stop_at:
      training.Stop()


def test_a_hook_reads_stops_and_keeps_its_state(tmp_path):
  settings = {'task.train.summary_interval_steps': 1}
  hooks = {'task.train.hooks': [Summing.Params().Set(stop_at=2)]}
  assert toys.Trained(tmp_path, settings | hooks).step == 2
  session = lingo.Session(logdir=tmp_path)
  latest = session.Train()['mine']
  assert latest['sum'] == sum(record['loss'] for record in session.History())
  assert latest['bias'] == toys.Weights(tmp_path)['net.fc[1].b'][0]
  assert [record['step'] for record in session.History('mine')] == [1, 2, 3, 4, 5, 6]


def test_hooks_are_called_in_order_and_change_no_bit(tmp_path):
  calls = []

  class Noting(runtime.Hook):
    def Begin(self, training):
      calls.append(f'begin {training.step}')

    def OnRecord(self, training, dataset, values):
      calls.append(dataset)

    def AfterStep(self, training):
      calls.append(training.step)
      if training.step == 1:
        training.Save()

    def End(self, training):
      calls.append('end')

  lingo.Session(toys.Line, tmp_path / 'a').Train(3, hooks=[Noting()])
  lingo.Session(toys.Line, tmp_path / 'b').Train(3)
  assert calls == ['begin 0', 'train', 1, 2, 'train', 'dev', 3, 'end']
  assert (tmp_path / 'a/train/ckpt-00000001.index').exists()
  toys.AssertSameBits(toys.Saved(tmp_path / 'a'), toys.Saved(tmp_path / 'b'))


class Failing(runtime.Hook):
  def AfterStep(self, training):
    self.state['last'] = training.step if training.step < 3 else object()


def test_the_steps_before_a_hook_fails_are_saved(tmp_path):
  with pytest.raises(errors.ConfigError, match='Failing must be JSON data'):
    lingo.Session(toys.Line, tmp_path).Train(hooks=[Failing.Params()])
  assert toys.Saved(tmp_path)['global_step'] == 3
  assert json.loads(toys.Saved(tmp_path)['run/state'])['hooks'] == {
    'Failing': {'last': 2}
  }


@pytest.mark.parametrize(
  'settings, hooks, message',
  [
    ({}, [print], 'must be a lingo.runtime.Hook'),
    ({'task.train.plan.workers': 2}, [Summing.Params()], 'task.train.hooks'),
    ({'task.train.track': ['mlfow']}, [], "Did you mean 'mlflow'"),
  ],
)
def test_wrong_hooks_are_refused_before_anything_is_written(
  tmp_path, settings, hooks, message
):
  with pytest.raises(errors.ConfigError, match=message):
    lingo.Session(toys.Line, tmp_path / 'run', overrides=settings).Train(hooks=hooks)
  assert not (tmp_path / 'run').exists()


@pytest.mark.parametrize('number', [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_saves_although_the_log_is_closed(tmp_path, monkeypatch, number):
  class Signalling(runtime.Hook):
    def AfterStep(self, training):
      if training.step == 2:
        reader, writer = os.pipe()
        os.close(reader)
        monkeypatch.setattr(
          'sys.stderr', io.TextIOWrapper(io.FileIO(writer, 'w'), write_through=True)
        )
        os.kill(os.getpid(), number)

  settings = {'task.train.summary_interval_steps': 1}
  before = signal.signal(number, signal.SIG_DFL)  # The tests may run under nohup.
  with pytest.raises(SystemExit) as stopped:
    lingo.Session(toys.Line, tmp_path, overrides=settings).Train(hooks=[Signalling()])
  signal.signal(number, before)
  assert (stopped.value.code, toys.Saved(tmp_path)['global_step']) == (128 + number, 2)


class Peeking(layers.DropoutLayer):
  seen = []  # noqa: RUF012

  def FProp(self, theta, inputs):
    self.seen.append((self.do_eval, inputs.numpy().shape))
    return inputs


@pytest.mark.parametrize(
  'more', [[], ['task.train.plan.microbatches=2', '--outline=Peeking']]
)
def test_eager_layers_see_real_values_and_train_the_same(tmp_path, more):
  settings = ['task.net.dropout=Peeking', 'task.train.plan.xla=None', *more]
  toys.Trained(tmp_path / 'eager', settings, eager=True)
  toys.Trained(tmp_path / 'traced')
  assert {is_eval for is_eval, _ in Peeking.seen} == {False, True}
  toys.AssertClose(toys.Weights(tmp_path / 'eager'), toys.Weights(tmp_path / 'traced'))
  assert not tf.config.functions_run_eagerly()
  with pytest.raises(errors.ConfigError, match='--eager runs on one device'):
    toys.Trained(tmp_path / 'x', {'task.train.plan.replicas': 2}, eager=True)


class Recompiling(layers.DropoutLayer):
  def FProp(self, theta, inputs):  # XLA needs this size as a constant.
    return (
      inputs
      + tf.reduce_sum(tf.cast(tf.range(core.GetGlobalStep() + 1), tf.float32)) * 1e-9
    )


@pytest.mark.parametrize('layer', ['Recompiling', 'DropoutLayer'])
def test_a_step_that_keeps_compiling_says_so(tmp_path, monkeypatch, caplog, layer):
  monkeypatch.setattr(compiling, '_SLOW_SECONDS', 0)
  toys.Trained(tmp_path, [f'task.net.dropout={layer}', 'task.train.plan.xla=True'])
  assert ('keeps compiling' in caplog.text) == (layer == 'Recompiling')
