import json

import numpy as np
import pytest

import lingo
import toys
from lingo import layers
from lingo.tools import replace_layers

LINE = '--model=toys.Line'
SLICE = '--replace=ProjectionLayer=SlicedProjectionLayer,serialization_factor=3'


class Doubled(layers.ProjectionLayer):
  def _Product(self, theta, inputs):
    return 2 * super()._Product(theta, inputs)


def Rewrites(logdir):
  return lingo.Session(logdir=logdir).config.task.rewrites


def test_verify_reports(cli):
  status, out, _ = cli('verify', LINE, SLICE, '--recompute=net', '--json', '--steps=1')
  report = json.loads(out)
  assert (status, report['ok']) == (0, True)
  assert report['layers'] == ['net.fc[0]', 'net.fc[1]', 'net']
  assert report['gradients']['largest'] < 1e-5
  assert report['before']['parameters'] == report['after']['parameters'] == 37
  assert report['after']['step_seconds'] > 0


def test_verify_allows_for_low_precision_and_reads_xlas_buffers(cli):
  flags = ['--precision=fp16-o2', '--set=task.train.plan.xla=True', '--steps=1']
  status, out, _ = cli('verify', LINE, *flags)
  assert status == 0
  assert 'peak memory' in out and "XLA's buffer assignment" in out


def test_verify_fails_a_broken_contract(cli):
  flags = [LINE, '--replace=net.fc[0]=Doubled', '--steps=1']
  status, out, _ = cli('verify', *flags)
  assert status == 1 and 'FAILED' in out
  assert cli('verify', *flags, '--set=task.rewrites[0].same_outputs=False')[0] == 0


@pytest.mark.parametrize(
  ('flags', 'message'),
  [
    ([], 'no rewrite to verify'),
    (['--precision=bf16'], 'bf16-o1'),
    (['--outline='], 'needs `select`'),
    (['--recompute=fc[0]'], r'net.fc[0]'),
    (['--replace=net'], 'SELECTOR=CLASS'),
    (['--replace=net=Nothing'], 'no such class'),
    ([f'{SLICE}x'], 'serialization_factor'),
    ([SLICE.replace('3', '0')], 'at least 1'),
  ],
)
def test_mistakes(cli, flags, message):
  status, _, err = cli('verify', LINE, *flags)
  assert status == 2 and message in err


def test_flags_may_be_repeated_or_left_out_on_resuming(cli, tmp_path):
  logdir = f'--logdir={tmp_path}'
  flags = ['--precision=bf16-o1', '--recompute=net', SLICE]
  assert cli('train', LINE, logdir, *flags, '--max_steps=1')[0] == 0
  first = Rewrites(tmp_path)
  assert len(first) == 3
  for steps, again in enumerate((flags, [], ['--set=WIDTH=6']), 2):
    assert cli('train', logdir, *again, f'--max_steps={steps}')[0] == 0
    assert Rewrites(tmp_path) == first
  assert cli('train', logdir, '--recompute=none', '--max_steps=5')[0] == 0
  assert Rewrites(tmp_path) == first[:2]
  status, _, err = cli('train', logdir, '--precision=bf16-o2')
  assert status == 2 and 'level' in err


def test_inspect_counts_ops(cli):
  counts = json.loads(cli('inspect', LINE, '--ops', '--precision=bf16-o1', '--json')[1])
  assert counts['forward']['MatMul'] == {'bfloat16': 2}
  counts = json.loads(
    cli('inspect', LINE, '--ops', SLICE, '--microbatches=2', '--json')[1]
  )
  assert counts['forward']['MatMul'] == {'float32': 2 * 3 * 2}
  assert 'MatMul' in counts['backward'] and 'Sqrt' in counts['update']
  assert 'backward' in cli('inspect', LINE, '--ops')[1]


def test_replacing_in_a_checkpoint(tmp_path, capsys):
  datadir = toys.WriteCorpus(tmp_path / 'data' / 'train.txt', lines=40)
  changes = {
    'task.train.max_steps': 2,
    'task.train.plan.xla': False,
    'task.train.ema_decay': 0.5,
  }
  old = toys.Trained(tmp_path / 'old', changes, toys.Lm, datadir=datadir)
  flags = [
    f'--logdir={tmp_path / "old"}',
    f'--out={tmp_path / "new"}',
    '--replace=MultiHeadedAttention=FusedAttention',
    '--replace=softmax=SlicedSoftmax',
    '--replace=emb=SlicedEmbeddingLayer',
    SLICE,
  ]
  assert replace_layers.Main(flags) == 0
  before, after = toys.Saved(tmp_path / 'old'), toys.Saved(tmp_path / 'new')
  assert not any('.query.' in key for key in after)
  kept = [key for key in before if key.startswith('optimizer/') and '.post.' in key]
  assert kept and all(np.array_equal(before[key], after[key]) for key in kept)
  new = lingo.Session(logdir=tmp_path / 'new')
  assert new.Evaluate('train')['loss'] == pytest.approx(
    old.Evaluate('train')['loss'], 1e-5
  )
  assert new.Predict('the cat', temperature=0.0) == old.Predict(
    'the cat', temperature=0.0
  )
  new.Train(max_steps=3)
  assert new.step == 3
  assert replace_layers.Main(flags) == 2
  assert 'not empty' in capsys.readouterr().err
