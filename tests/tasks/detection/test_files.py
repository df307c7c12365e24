import csv
import json

import pytest

from lingo.errors import DataError
from lingo.tasks import detection
from lingo.tasks.detection import formats

_BOX = {'frame': 'a', 'type': 'vehicle', 'box': [5, 0, 0, 4, 2, 2, 0]}
_TRUTH, _FOUND = {**_BOX, 'num_points': 9}, {**_BOX, 'score': 0.9}
# Waymo's table misses one match, of a box with its own copy turned round.
_BY_THE_DEFINITION = {
  'OBJECT_TYPE_TYPE_VEHICLE_LEVEL_1': (0.209682, 0.163540),
  'OBJECT_TYPE_TYPE_VEHICLE_LEVEL_2': (0.206810, 0.161230),
  'RANGE_TYPE_VEHICLE_[30, 50)_LEVEL_1': (0.276636, 0.233326),
  'RANGE_TYPE_VEHICLE_[30, 50)_LEVEL_2': (0.274075, 0.231166),
}


def _Write(path, entries):
  path.write_text(''.join(json.dumps(entry) + '\n' for entry in entries))
  return path


def _Score(folder, truth, found):
  return detection.ScoreFiles(
    _Write(folder / 't.jsonl', truth), _Write(folder / 'p.jsonl', found)
  )


def _AssertTable(folder, predictions, changes):
  with (folder / 'expected.tsv').open() as file:
    rows = list(csv.reader(file, delimiter='\t'))[1:]
  expected = {name: (float(ap), float(aph)) for name, ap, aph in rows} | changes
  scores = detection.ScoreFiles(folder / 'fake_ground_truths.bin', predictions).Scores()
  assert list(scores) == list(expected)
  for name, score in scores.items():
    assert (score.ap, score.aph) == pytest.approx(expected[name], abs=1e-6), name


def test_waymos_sample(shared_data):
  folder = shared_data / 'waymo'
  _AssertTable(folder, folder / 'fake_predictions.bin', _BY_THE_DEFINITION)


def test_waymos_table_exactly_without_the_match_that_it_misses(shared_data, tmp_path):
  folder = shared_data / 'waymo'
  entries = [
    r._asdict() for r in formats.ReadRecords(folder / 'fake_predictions.bin', [], False)
  ]
  entries[1892]['box'] = [*entries[1892]['box'][:3], 0, 0, 0, 0]
  _AssertTable(folder, _Write(tmp_path / 'p.jsonl', entries), {})


def test_points_drop_boxes_and_set_difficulty(tmp_path):
  labels = [
    {'num_points': 0},
    {'num_points': 5},
    {'num_points': 6},
    {'num_points': 1, 'difficulty': 1},
  ]
  truth = [{**_BOX, 'frame': i, **label} for i, label in enumerate(labels)]
  scores = _Score(tmp_path, truth, [{**_FOUND, 'frame': '0'}]).Scores()
  counts = [
    scores[f'OBJECT_TYPE_TYPE_VEHICLE_LEVEL_{n}'].counts[0].tolist() for n in (1, 2)
  ]
  assert counts == [[0, 1, 2], [0, 1, 3]]


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'utf-16'])
def test_files_as_windows_saves_them(tmp_path, encoding):
  line = json.dumps({**_FOUND, 'type': 'TYPE_VEHICLE', 'id': 'x', 'difficulty': None})
  (tmp_path / 'p.jsonl').write_bytes(f'{line}\r\n\r\n'.encode(encoding))
  metric = detection.ScoreFiles(
    _Write(tmp_path / 't.jsonl', [_TRUTH]), tmp_path / 'p.jsonl'
  )
  assert metric.value == pytest.approx(1)


@pytest.mark.parametrize(
  ('entry', 'message'),
  [
    (_BOX, "'score' is missing"),
    ({**_FOUND, 'score': 90}, 'from 0 to 1, not 90'),
    ({**_FOUND, 'type': 'vehicel'}, "Did you mean 'VEHICLE'"),
    ({**_FOUND, 'type': 9}, 'from 0 to 4'),
    ({**_FOUND, 'box': [1, 2, 3]}, '7 numbers'),
    ({**_FOUND, 'overlap_nlz': True}, "Did you mean 'overlaps_nlz'"),
    ([_FOUND], 'not a JSON object'),
  ],
)
def test_a_bad_line_is_named(tmp_path, entry, message):
  with pytest.raises(DataError, match=rf'p\.jsonl, line 2: .*{message}'):
    _Score(tmp_path, [_TRUTH], [_FOUND, entry])


@pytest.mark.parametrize(
  ('data', 'message'),
  [
    (b'\x0a\x09\x0a', 'cut short'),
    (b'\x10\x01', 'not a Waymo'),
    (b'\x0a\x00', 'has no box'),
  ],
)
def test_a_bad_bin_file(tmp_path, data, message):
  (tmp_path / 'x.bin').write_bytes(data)
  with pytest.raises(DataError, match=message):
    detection.ScoreFiles(tmp_path / 'x.bin', tmp_path / 'x.bin')


def test_a_score_of_zero_is_never_silent(tmp_path, caplog):
  with pytest.raises(DataError, match='no box with lidar points'):
    _Score(tmp_path, [{**_TRUTH, 'num_points': 0}], [_FOUND])
  _Score(tmp_path, [_TRUTH], [{**_FOUND, 'frame': 'b'}])
  assert "frames, such as 'b', have no ground truth" in caplog.text
