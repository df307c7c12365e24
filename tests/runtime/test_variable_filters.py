import numpy as np

import lingo
import toys
from lingo import data


class Filtered(toys.Lm):
  def Train(self):
    source = data.SimpleDataSource.Params().Set(file_pattern='train.txt')
    mix = data.CrossBatchMixingDataSource.Params().Set(
      sub=[source, source], weights=[1, 1], bprop_variable_filters=['/emb/', '/stack/']
    )
    return self._Input(mix)


def test_a_batch_updates_only_its_variables_and_their_state(tmp_path):
  corpus = toys.WriteCorpus(tmp_path / 'corpus/train.txt')
  settings = {'task.train.plan.xla': False, 'task.eval.interval_steps': 0}
  session = lingo.Session(Filtered, tmp_path, datadir=corpus, overrides=settings)
  session.Train(2)
  touched = []
  for step in (3, 4):
    before = toys.Saved(tmp_path)
    session.Train(step)
    changed = [
      k for k, v in toys.Saved(tmp_path).items() if not np.array_equal(v, before[k])
    ]
    touched.append(
      {k.removeprefix('optimizer/loss/').split('.')[0] for k in changed if '.' in k}
    )
  assert sorted(touched, key=min) == [{'emb'}, {'stack'}]
