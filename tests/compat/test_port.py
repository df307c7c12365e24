import pytest

import lingo
from lingo.tools import keras2ckpt


def _Port(cli, tmp_path, content):
  (tmp_path / 'a.py').write_bytes(content)
  status, out, _ = cli('port', tmp_path / 'a.py', f'--out={tmp_path}/out')
  lacks = [line.removeprefix(f'{tmp_path}/') for line in out.splitlines()[:-1]]
  assert status == bool(lacks)
  return (tmp_path / 'out/a.py').read_bytes(), lacks


@pytest.mark.parametrize(
  ('old', 'new'),
  [
    ('import lingvo.compat as tf  # TF.', 'from lingo.compat import tf  # TF.'),
    ('from lingvo import compat as x', 'from lingo.compat import tf as x'),
    ('import lingvo.core.layers as ll', 'from lingo.compat import layers as ll'),
    (
      'from lingvo.core.layers import FCLayer',
      'from lingo.compat.layers import FCLayer',
    ),
    ('from lingvo.core.layers import *', 'from lingo.compat.layers import *'),
    (
      'from lingvo.core import (  # Two.\n  layers,\n  plot,\n)\nx = 1',
      'from lingo.compat import (  # Two.\n  layers,\n  plot,\n)\nx = 1',
    ),
    (
      '"é"; import os, lingvo.compat as tf',
      '"é"; import os; from lingo.compat import tf',
    ),
    ('x = "import lingvo.compat as tf"', 'x = "import lingvo.compat as tf"'),
  ],
)
def test_only_imports_change(cli, tmp_path, old, new):
  assert _Port(cli, tmp_path, old.encode()) == (new.encode(), [])


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'latin-1'])
def test_a_file_keeps_its_encoding_and_line_ends(cli, tmp_path, encoding):
  named = encoding.removesuffix('-sig')
  text = f'# coding: {named}\r\nfrom lingvo.core import layers\r\n"é"\r\n'
  wanted = text.replace('lingvo.core', 'lingo.compat').encode(encoding)
  assert _Port(cli, tmp_path, text.encode(encoding)) == (wanted, [])


def test_what_lingo_lacks_is_listed_by_line(cli, tmp_path):
  source = """import lingvo.compat as tf
from lingvo.core import base_model, layers, builder
from lingvo.tasks.asr import decoder
class A(base_model.BaseTask):
  def F(self, layers):
    return layers.append, tf.nn.nothing, builder.Base
class B(A):
  def PostTrainingLoop(self):
    return layers.CCTGatingNetwork, layers.FCLayer.Params().Set(input_dims=1)
"""
  wanted = [
    'a.py:2: lingo has no builder. Use lingo.layers.Builder',
    'a.py:3: lingo has no lingvo.tasks.asr.decoder.',
    'a.py:6: TensorFlow has no tf.nn.nothing.',
    'a.py:8: B defines PostTrainingLoop, which lingo would never call.',
    "a.py:9: FCLayer has no field input_dims. Did you mean 'input_dim'",
    'a.py:9: lingo has no layers.CCTGatingNetwork.',
  ]
  _, lacks = _Port(cli, tmp_path, source.encode())
  assert [line[: len(x)] for line, x in zip(lacks, wanted, strict=True)] == wanted


def test_a_file_that_is_not_python_is_copied_and_listed(cli, tmp_path):
  content, lacks = _Port(cli, tmp_path, b'x = 1\nprint "a"\n')
  assert content == b'x = 1\nprint "a"\n' and lacks[0].startswith('a.py:2: This is not')


def test_nothing_is_overwritten(cli, tmp_path):
  (tmp_path / 'a.py').write_text('import lingvo.compat as tf')
  status, _, error = cli('port', tmp_path, f'--out={tmp_path}')
  assert status and 'is not empty' in error
  assert (tmp_path / 'a.py').read_text() == 'import lingvo.compat as tf'


_PARAMS = """
from lingvo.core import base_model_params
from lingvo.tasks.image import classifier, input_generator

SHARED = {'ckpt': CKPT, 'batch_size': 32}


class Small(base_model_params.SingleTaskModelParams):
  def Train(self):
    return input_generator.MnistTrainInput.Params().Set(num_samples=4000, **SHARED)

  def Test(self):
    return input_generator.MnistTestInput.Params().Set(num_samples=500, **SHARED)

  def Task(self):
    p = classifier.ModelV1.Params().Set(name='small', dropout_prob=0.1)
    p.Set(filter_shapes=[(5, 5, 1, 8)], window_shapes=[(4, 4)])
    p.softmax.Set(input_dim=32, num_classes=10)
    p.train.Set(learning_rate=0.005, max_steps=150)
    return p
"""


@pytest.mark.slow
def test_lingvos_image_task_trains_evaluates_and_decodes(
  wheel, port, fashion_mnist, tmp_path
):
  keras2ckpt.Main([f'--dataset={fashion_mnist}', f'--out={tmp_path}/data'])
  (wheel / 'tasks/image/small.py').write_text(f'CKPT = {f"{tmp_path}/data"!r}{_PARAMS}')
  package = port(wheel / 'tasks/image', 'lingvo_image')
  session = lingo.Session(f'{package}/small.py:Small', tmp_path / 'run')
  session.Train()
  assert session.Evaluate('test')['accuracy'] > 0.7
  assert session.Decode('test')['num_samples_in_batch'] > 0


def test_a_hint_offers_only_public_modules(cli, tmp_path):
  source = b'from lingvo.core import gshard_build, gshard_builder\n'
  (lack,) = _Port(cli, tmp_path, source)[1]
  assert "'gshard_builder'" in lack and "'_gshard" not in lack
