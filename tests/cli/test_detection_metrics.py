import argparse
import json

import pytest

from lingo import startup
from lingo.cli import detection_metrics


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
  """Runs the command on one vehicle, found a quarter turn off."""
  monkeypatch.chdir(tmp_path)
  for name, fields in {
    'truth.jsonl': {'box': [5, 0, 0, 2, 2, 2, 0], 'num_points': 9},
    'found.jsonl': {'box': [5, 0, 0, 2, 2, 2, 1.5707963], 'score': 0.5},
  }.items():
    (tmp_path / name).write_text(json.dumps({'frame': 1, 'type': 1, **fields}))

  def Run(*flags):
    parser = argparse.ArgumentParser()
    detection_metrics.AddArguments(parser)
    args = parser.parse_args(
      ['--ground_truth=truth.jsonl', '--predictions=found.jsonl', *flags]
    )
    return startup.RunCommand(lambda: detection_metrics.Run(args)), capsys.readouterr()

  return Run


def test_json(run):
  status, output = run('--json', '--set', 'range_edges=[2, inf]')
  scores = json.loads(output.out)
  assert (status, len(scores)) == (0, 16)
  assert scores['RANGE_TYPE_VEHICLE_[2, +inf)_LEVEL_1'] == pytest.approx(
    {'ap': 1, 'aph': 0.5}
  )


def test_table_and_plot(run, tmp_path):
  _, output = run('--plot=plots/pr.png')
  assert output.out.splitlines()[1].split() == [
    'OBJECT_TYPE_TYPE_VEHICLE_LEVEL_1',
    '1.000000',
    '0.500000',
  ]
  assert (tmp_path / 'plots/pr.png').read_bytes().startswith(b'\x89PNG')


@pytest.mark.parametrize(
  ('flag', 'message'),
  [
    ('--predictions=absent.bin', 'absent.bin: cannot be read'),
    ('--plot=pr.txt', 'must end in'),
    ('--set=boxtype=bev', "Did you mean 'box_type'"),
    ('--set=POINTS=5', 'no field POINTS'),
  ],
)
def test_mistakes_exit_2(run, flag, message):
  status, output = run(flag)
  assert (status, output.out) == (2, '')
  assert message in output.err
