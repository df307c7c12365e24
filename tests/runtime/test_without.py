import pytest
import tensorflow as tf

import families
import lingo
import toys
from lingo import errors
from lingo.params.mt import text
from lingo.tasks import mt

pytestmark = pytest.mark.slow

_MT = families.FAMILIES['mt']


def _Start(folder, model=_MT.model):
  _MT.write(folder)
  changes = [
    *_MT.Overrides(folder),
    'input.num_buckets=1',
    'task.eval.interval_steps=0',
  ]
  lingo.Session(model, folder / 'run', datadir=folder, overrides=changes).Save()
  return f'--from={folder}/run'


def test_a_branch_does_not_depend_on_the_lines_that_it_is_without(tmp_path, cli):
  parent = _Start(tmp_path)

  def Weights(name, *flags):
    status, _, log = cli(
      'train', f'--logdir={tmp_path / name}', '--max_steps=9', *flags
    )
    assert status == 0, log
    return toys.Weights(tmp_path / name), log

  first, log = Weights(
    'first', parent, '--without=train.en:2-4', '--without=train.de:7'
  )
  assert 'lines 4,' in log
  lines = (tmp_path / 'train.de').read_text().splitlines()
  for i in 1, 2, 3, 6:
    lines[i] = ' '.join(reversed(lines[i].split()))
  (tmp_path / 'train.de').write_text('\n'.join(lines) + '\n')
  toys.AssertSameBits(first, Weights('same', parent, '--without=train.en:2-4,7')[0])
  with pytest.raises(AssertionError):
    toys.AssertSameBits(first, Weights('other', parent, '--without=train.en:2-4')[0])

  Weights('more', f'--from={tmp_path}/first', '--without=train.en:9')
  listed = lingo.Session(logdir=tmp_path / 'more').config.task.train.without
  assert listed == ['train.en:2-4', 'train.de:7', 'train.en:9']
  status, _, log = cli('train', parent, f'--logdir={tmp_path}/no', '--without=dev.en:1')
  assert status == 2 and 'reads no file' in log and not (tmp_path / 'no').exists()


class _Careless(mt.TranslationModel):
  def ComputeLoss(self, theta, predictions, input_batch):
    return {'loss': (tf.reduce_mean(predictions**2), 1.0)}, {}


class Careless(text.Tiny):
  def Task(self):
    p = super().Task()
    return _Careless.Params().Set(**{k: v for k, v in p.IterParams() if k != 'cls'})


def test_a_task_that_would_learn_from_filler_is_refused(tmp_path):
  _Start(tmp_path, Careless)
  changes = {'task.train.without': ['train.en:1']}
  with pytest.raises(errors.ConfigError, match='must weigh each row'):
    lingo.Session(logdir=tmp_path / 'run', overrides=changes, allow_changes=True).Train(
      3
    )
  assert lingo.Session(logdir=tmp_path / 'run').step == 0
