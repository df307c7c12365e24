"""Seeded faults fail an experiment's golden, and are traced to the right layer."""

import os
import pathlib
import subprocess
import sys

import pytest
import tensorflow as tf

import toys
from lingo import core, layers, testing
from lingo.layers import activations
from lingo.layers.attention import masks
from lingo.model import Stage
from lingo.testing import experiments

_BLOCK = 'stack.x_layers[0]'


@pytest.fixture(autouse=True)
def _not_in_ci(monkeypatch):
  monkeypatch.delenv('CI', raising=False)


@pytest.fixture(scope='module')
def folder(tmp_path_factory):
  with pytest.MonkeyPatch.context() as patch:
    patch.delenv('CI', raising=False)
    testing.CheckExperiment(
      toys.Lm, made := tmp_path_factory.mktemp('goldens'), update=True
    )
  return made


def _Failure(folder, **overrides):
  with pytest.raises(AssertionError) as failure:
    testing.CheckExperiment(toys.Lm, folder, overrides=overrides)
  return str(failure.value)


def test_an_unchanged_experiment_matches_and_is_not_rewritten(folder):
  assert not testing.CheckExperiment(toys.Lm, folder, update=True)


def test_an_epsilon(folder):
  field = 'task.stack.transformer_layer_params_tpl.tr_fflayer_tpl.ln_tpl.epsilon'
  report = _Failure(folder, **{field: 1e-5})
  assert f'- {field} : 1e-06\n+ {field} : 1e-05' in report
  assert f'moved is {_BLOCK}.fflayer.layer_norm (LayerNorm)' in report


def test_a_mask_that_is_made_wrong(folder, monkeypatch):
  causal = masks.CausalPadding
  monkeypatch.setattr(masks, 'CausalPadding', lambda n: tf.roll(causal(n), 1, 2))
  report = _Failure(folder)
  assert f'moved is {_BLOCK}.self_atten (TransformerAttentionLayer)' in report
  assert 'config changed' not in report


def test_a_mask_that_is_not_applied(folder, monkeypatch):
  monkeypatch.setattr(masks, 'Hide', lambda logits, *_: logits)
  assert f'moved is {_BLOCK}.self_atten.atten (MultiHeadedAttention)' in _Failure(
    folder
  )


def test_an_initialiser(folder, monkeypatch):
  create = layers.MultiHeadedProjectionLayer._CreateLayerVariables

  def Faulty(self):
    if self.params.is_output_projection:
      self.params.params_init = core.WeightInit.Gaussian(0.0201)
    create(self)

  monkeypatch.setattr(
    layers.MultiHeadedProjectionLayer, '_CreateLayerVariables', Faulty
  )
  report = _Failure(folder)
  assert f'moved is {_BLOCK}.self_atten.atten.post (' in report
  assert f'The weight {_BLOCK}.self_atten.atten.post.w moved' in report


def test_a_fault_in_the_backward_pass_alone(folder, monkeypatch):
  def Leaky(x):
    return x + tf.stop_gradient(tf.nn.relu(x) - x)

  monkeypatch.setitem(activations._ACTIVATIONS, 'RELU', Leaky)
  report = _Failure(folder)
  assert f'moved is {_BLOCK}.fflayer.fflayer.fc[0] (' in report
  assert 'The gradient of' in report


def test_an_optimizer_moves_only_the_losses(folder):
  report = _Failure(folder, LEARNING_RATE=0.1)
  assert 'The losses changed' in report and 'first layer' not in report


def test_another_model_shows_its_variables(folder):
  report = _Failure(folder, NUM_LAYERS=2)
  assert '+ stack.x_layers[1].fflayer.layer_norm.bias float32[16]' in report
  assert 'moved is stack (StackedTransformerLayers)' in report


def test_stages_and_large_models_pin_their_variables(tmp_path, monkeypatch):
  monkeypatch.setattr(experiments, '_MOST_PARAMETERS', 10)
  stages = [Stage(2), Stage(changes={'net.hidden_layer_dims': [9, 1]})]
  testing.CheckExperiment(
    toys.Line, tmp_path, overrides={'task.train.stages': stages}, update=True
  )
  text = (tmp_path / 'toys.Line.txt').read_text()
  assert '[variables of stage 1]\nnet.fc[0].w float32[4, 9]' in text
  assert '[losses]' not in text


def test_the_first_loss_is_that_of_a_real_run(tmp_path):
  four_rows = {'input.batch_size': 4}
  testing.CheckExperiment(toys.Line, tmp_path, overrides=four_rows, update=True)
  recorded = (
    (tmp_path / 'toys.Line.txt').read_text().split('step 0 loss ')[1].split()[0]
  )
  trained = toys.Trained(tmp_path / 'run', four_rows).History()[0]['loss']
  assert float(recorded) == pytest.approx(trained, rel=1e-5)


def test_the_command(cli, tmp_path, monkeypatch):
  command = ('golden', '--model=toys.Line', f'--dir={tmp_path}')
  status, out, _ = cli(*command)
  assert status == 1 and 'It is missing' in out and not any(tmp_path.iterdir())
  assert cli(*command, '--update')[0] == 0
  file = tmp_path / 'toys.Line.txt'
  file.write_bytes(file.read_bytes().replace(b'\n', b'\r\n'))
  assert cli(*command)[:2] == (0, 'toys.Line: matches\n')
  assert cli(*command, '--set=WIDTH=3')[0] == 1
  assert cli(*command, '--set=WIDTH=3', '--update')[0] == 2
  file.write_text('<<<<<<< HEAD\n')
  assert 'cannot be read' in cli(*command)[1]
  monkeypatch.setenv('CI', 'true')
  status, _, err = cli(*command, '--update')
  assert (
    status == 2 and 'not updated in CI' in err and file.read_text() == '<<<<<<< HEAD\n'
  )


@pytest.mark.slow
@pytest.mark.parametrize(
  'which, settings',
  [
    ('--all', {'TF_ENABLE_ONEDNN_OPTS': '0', 'TF_NUM_INTRAOP_THREADS': '7'}),
    (
      '--model=image.fashion_mnist.ConvNet',
      {'TF_NUM_INTRAOP_THREADS': '1', 'ONEDNN_MAX_CPU_ISA': 'AVX2'},
    ),
  ],
)
def test_goldens_hold_under_other_kernels_and_thread_counts(which, settings):
  goldens = pathlib.Path(__file__).parents[1] / 'goldens'
  command = [sys.executable, '-m', 'lingo', 'golden', which, f'--dir={goldens}']
  done = subprocess.run(
    command, env=os.environ | settings, capture_output=True, text=True
  )
  assert done.returncode == 0, done.stdout + done.stderr


def test_a_field_that_lingo_has_gained_is_no_mismatch_until_it_is_set(
  tmp_path, monkeypatch
):
  monkeypatch.delenv('CI', raising=False)
  testing.CheckExperiment(toys.Line, tmp_path, update=True)
  (file,) = tmp_path.iterdir()
  lines = file.read_text().splitlines(keepends=True)
  file.write_text(
    ''.join(x for x in lines if not x.startswith('task.train.early_stop.'))
  )
  testing.CheckExperiment(toys.Line, tmp_path)
  for change in 'task.train.early_stop.window=5', '--precision=bf16-o1':
    with pytest.raises(AssertionError, match='The config changed'):
      testing.CheckExperiment(toys.Line, tmp_path, overrides=[change])
