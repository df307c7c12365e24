"""`lingo eval` and `lingo decode` on files that the run has not seen."""

import json
import shutil

import pytest

import families

pytestmark = pytest.mark.slow


def _Files(folder):
  return {x: x.read_bytes() for x in folder.rglob('*') if x.is_file()}


@pytest.mark.parametrize(
  ('key', 'name', 'flags'),
  [
    ('lm', 'train.txt', []),
    ('chat', 'dev.jsonl', []),
    ('asr', 'dev.csv', []),
    ('image', 'train', []),
    ('classifier', 'train.csv', []),
    ('joint', 'dev.jsonl', ['--task=size']),
  ],
)
def test_a_file_scores_as_it_would_as_the_dev_set(tmp_path, cli, key, name, flags):
  (data := tmp_path / 'data').mkdir()
  (families.FAMILIES | families.RECORDED)[key].write(data)
  dev = data / name.replace('train', 'dev')
  if not dev.exists():
    (shutil.copytree if key == 'image' else shutil.copy)(data / name, dev)
  run = families.Perturbed(data, key, write=False).logdir
  wanted = json.loads(cli('eval', f'--logdir={run}', '--json', *flags)[1])
  other = dev.rename(dev.with_stem('new [1], too'))
  before, out = _Files(run), tmp_path / 'scores.json'
  status, _, err = cli(
    'eval', f'--logdir={run}', f'--input={other}', f'--out={out}', *flags
  )
  assert status == 0, err
  assert json.loads(out.read_text()) == pytest.approx(wanted)
  for precious in other, run / 'run.json':
    assert (
      cli('eval', f'--logdir={run}', f'--input={other}', f'--out={precious}', *flags)[0]
      == 2
    )
  assert _Files(run) == before


def test_a_translator_takes_a_table_or_either_file_of_a_pair(
  tmp_path, cli, monkeypatch
):
  run = families.Perturbed(tmp_path, 'mt').logdir
  monkeypatch.chdir(tmp_path)
  for name, text in {
    'new.en': 'red cat\ndog runs\n',
    'new.de': 'rot Katze\nHund rennt\n',
    'new.csv': 'German,English\nrot Katze,red cat\nHund rennt,dog runs\n',
    'new.txt': 'red cat\n',
  }.items():
    (tmp_path / name).write_text(text)

  def Decode(*flags):
    return cli('decode', f'--logdir={run}', *flags)

  wanted = cli('predict', f'--logdir={run}', 'red cat', 'dog runs')[1]
  assert Decode('--input=new.de', '--out=out.de')[0] == 0
  assert (tmp_path / 'out.de').read_text() == wanted
  assert Decode('--input=new.csv', '--out=out.jsonl')[0] == 0
  last = json.loads((tmp_path / 'out.jsonl').read_text().splitlines()[1])
  assert (last['key'], last['reference'], last['line']) == ('dog runs', 'Hund rennt', 3)
  assert not list(run.glob('decoder*'))
  assert Decode('--input=new.en')[0] == 0
  assert [x.name.partition('-')[1] for x in run.glob('decoder*')] == ['-']
  assert 'lingo predict' in Decode('--input=new.txt')[2]
  assert 'no file absent.en' in Decode('--input=absent.en')[2]
  for name in 'new.en', 'new.de':
    assert 'Choose another --out' in Decode('--input=new.en', f'--out={name}')[2]


def test_outputs_align_with_all_of_a_file_that_is_named_like_the_runs_own(
  tmp_path, cli
):
  (other := tmp_path / 'other').mkdir()
  for folder in tmp_path, other:
    (folder / 'test.en').write_text('red\n\ncat runs\ndog\n')
    (folder / 'test.de').write_text('rot\n\n\nHund\n')
  run = families.Perturbed(tmp_path, 'mt', 'task.eval.samples_per_summary=1').logdir
  command = 'decode', f'--logdir={run}', f'--input={other}/test.en'
  assert cli(*command)[0] == cli(*command, f'--out={other}/out')[0] == 0
  assert not (run / 'decoder_test').exists()
  assert (other / 'out').read_text() == cli(
    'predict', f'--logdir={run}', 'red', '', '', 'dog'
  )[1]
