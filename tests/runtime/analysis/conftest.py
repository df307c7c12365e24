import hashlib
import itertools
import json
import sys

import numpy as np
import pytest

_EXPERIMENT = """
import numpy as np
import tensorflow as tf

from lingo import data, layers, model, optim
from {name}_layers import Gain


class Rows(data.RecordInput):
  def _Features(self):
    return {{'x': data.Feature(np.float32, (2,)), 'y': data.Feature(np.float32)}}

  def _Examples(self, record):
    *x, y = map(float, record.value.split())
    yield {{'x': x, 'y': y}}


class Fit(model.BaseTask):
  def __init__(self, params):
    super().__init__(params)
    self.CreateChild('first', layers.FCLayer.Params().Set(input_dim=2, output_dim=8))
    self.CreateChild('gain', Gain.Params())
    last = layers.FCLayer.Params().Set(input_dim=8, output_dim=1, activation='NONE')
    self.CreateChild('last', last)

  def ComputePredictions(self, theta, batch):
    x = self.gain.FProp(theta.gain, self.first.FProp(theta.first, batch.x))
    return self.last.FProp(theta.last, x)[:, 0]

  def ComputeLoss(self, theta, predictions, batch):
    total = tf.reduce_sum(batch.weight)
    loss = tf.reduce_sum((predictions - batch.y) ** 2 * batch.weight)
    return {{'loss': (tf.math.divide_no_nan(loss, total), total)}}, {{}}


class Experiment(model.SingleTaskModelParams):
  def Train(self):
    source = data.SimpleDataSource.Params().Set(file_pattern='train.txt')
    return Rows.Params().Set(
      file_datasource=source, batch_size=8, require_sequential_order=True
    )

  def Task(self):
    p = Fit.Params()
    p.train.Set(max_steps=30, learning_rate=0.01, optimizer=optim.SGD.Params())
    p.train.Set(save_interval_steps=10, summary_interval_steps=10)
    p.train.plan.xla = False
    return p
"""
_LAYERS = """
from lingo import core


class Gain(core.BaseLayer):
  def FProp(self, theta, x):
    return x * 1.5
"""
_NAMES = (f'project{i}' for i in itertools.count())


class Project:
  """A user's code and data. Step s reads the lines after 8 (s - 1), in order."""

  def __init__(self, folder, cli):
    self.folder, self._cli, self.name = folder, cli, next(_NAMES)
    self.code, self.layers = (folder / f'{self.name}{x}.py' for x in ('', '_layers'))
    self.code.write_text(_EXPERIMENT.format(name=self.name))
    self.layers.write_text(_LAYERS)
    self.WriteData('data')

  def WriteData(self, name, changes=None):
    x = np.random.RandomState(0).uniform(-1, 1, [240, 2])
    lines = {
      i + 1: f'{a:.3f} {b:.3f} {a - b + (-1) ** i:.3f}' for i, (a, b) in enumerate(x)
    }
    (self.folder / name).mkdir(exist_ok=True)
    text = ''.join(f'{line}\n' for line in (lines | (changes or {})).values())
    (self.folder / name / 'train.txt').write_text(text)

  def Edit(self, old, new):
    self.layers.write_text(self.layers.read_text().replace(old, new))

  def __call__(self, *args, status=0):
    """Runs a command, which imports the code afresh. Returns its output and its log."""
    for name in [name for name in sys.modules if name.startswith(self.name)]:
      del sys.modules[name]
    found, out, log = self._cli(*args)
    assert found == status, log
    return json.loads(out) if '--json' in args else out, log

  def Train(self, logdir, *flags, data='data'):
    model = f'--model={self.code}:Experiment'
    return self('train', model, f'--logdir={logdir}', f'--datadir={data}', *flags)

  def Files(self, logdir):
    files = filter(lambda x: x.is_file(), (self.folder / logdir).rglob('*'))
    return {
      x: (x.stat().st_mtime_ns, hashlib.sha256(x.read_bytes()).digest()) for x in files
    }


@pytest.fixture
def project(tmp_path, cli, monkeypatch):
  monkeypatch.chdir(tmp_path)
  monkeypatch.setattr(sys, 'path', list(sys.path))
  monkeypatch.setattr(sys, 'dont_write_bytecode', True)
  return Project(tmp_path, cli)
