import json
import shlex

from lingo import machine


def test_the_printed_flags_train_and_are_recorded(cli, tmp_path, monkeypatch):
  monkeypatch.setattr(machine, 'CoreCount', lambda: 2)
  found = json.loads(cli('tune', '--model=toys.Line', '--steps=1', '--json')[1])
  plans, times = found['plans'], [plan['ms'] for plan in found['plans']]
  assert len({(p['xla'], p['lanes']) for p in plans}) == 4 and times == sorted(times)
  flags = shlex.split(found['flags'])
  cli('train', '--model=toys.Line', '--logdir', tmp_path, '--max_steps=1', *flags)
  recorded = json.loads((tmp_path / 'run.json').read_text())['plan']
  assert (recorded['xla'], recorded['lanes']) == (plans[0]['xla'], plans[0]['lanes'])


def test_batch_norm_keeps_its_whole_batch(cli):
  status, out, err = cli('tune', '--model=parallel_toys.NormedLine', '--steps=1')
  assert status == 0 and 'not tried' in err and 'The fastest: --lanes=1 ' in out


def test_several_devices_are_refused(cli):
  status, _, err = cli('tune', '--model=toys.Line', '--replicas=2')
  assert status == 2 and 'one device' in err
