import numpy as np

import lingo
import toys
from lingo.tools import checkpoints


def test_lists_and_averages(tmp_path, capsys):
  session = toys.Trained(tmp_path, {'task.train.save_interval_steps': 3})
  assert checkpoints.Main(['list', f'--logdir={tmp_path}']) == 0
  _, first, second = capsys.readouterr().out.splitlines()
  assert first.split()[0] == '3' and 'dev loss' in second
  average = ['average', f'--logdir={tmp_path}', f'--out={tmp_path}/mean']
  assert checkpoints.Main([*average, '--steps', '4']) == 2
  assert [checkpoints.Main(average) for _ in range(2)] == [0, 2]
  values = []
  for choice in (3, 6, tmp_path / 'mean'):
    session.Restore(choice)
    values.append(session.task.vars.net.fc[0].w.numpy())
  np.testing.assert_allclose(values[2], (values[0] + values[1]) / 2, 1e-6)
  assert lingo.Predictor(tmp_path, checkpoint=tmp_path / 'mean').fetch_keys == ['y']
