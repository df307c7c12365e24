"""Valid audio is read, and what is left out is counted."""

import io
import json

import numpy as np
import pytest
import soundfile

import denial
import families
import lingo
from lingo import config, data, errors, text
from lingo.data import tally
from lingo.tasks import asr
from lingo.tasks.asr import audio, frontend
from lingo.tools import create_asr_features

WAVE = 0.3 * np.sin(0.2 * np.arange(80_000))


def File(wave=WAVE, kind='WAV', subtype=None):
  soundfile.write(file := io.BytesIO(), wave, 8000, subtype, format=kind)
  return file.getvalue()


def FlacOfUnknownLength():
  content = bytearray(File(kind='FLAC'))
  content[21] &= 0xF0  # STREAMINFO's count of samples has 36 bits.
  content[22:26] = bytes(4)
  return bytes(content)


@pytest.mark.parametrize(
  'content',
  [File(subtype='GSM610'), File(subtype='G721_32'), FlacOfUnknownLength()],
  ids=['gsm', 'g721', 'flac'],
)
def test_streams(content):
  with tally.Collecting() as counted:
    samples = audio.DecodeAudio(content, 8000)[: len(WAVE)] / 32768
  assert np.std(samples - WAVE) < 0.1 * np.std(WAVE) and not counted.losses
  with pytest.raises(ValueError, match='stream'):  # Stored runs never had them.
    audio.DecodeAudio(content, 8000, legacy=True)


def Input(folder, rows=None, **fields):
  if rows:
    (folder / 'train.csv').write_text(f'path,transcript\n{rows}')
  source = data.SimpleDataSource.Params().Set(file_pattern='train.csv')
  p = asr.SpeechInput.Params().Set(file_datasource=source, batch_size=2, **fields)
  return p.Set(datadir=str(folder)).Instantiate()


def test_every_skip_and_cut_is_counted_on_a_warm_cache_too(tmp_path, caplog):
  contents = {
    'clips/good': File(),
    'loud': File(WAVE * 32768, subtype='FLOAT'),
    'quiet': File((WAVE * 32768).astype(np.int32), subtype='PCM_32'),
    'opposed': File(np.stack([WAVE, -WAVE], 1)),
    'short': File()[:50_000],
    'junk': b'junk',
  }
  (tmp_path / 'clips').mkdir()
  for name, content in contents.items():
    (tmp_path / f'{name}.wav').write_bytes(content)
  names = [name.removeprefix('clips/') for name in [*contents, 'absent']]
  Input(tmp_path, ''.join(f'{name}.wav,a\n' for name in names) + 'good.wav,\n').Fit()
  assert all(f'{name}.wav' in caplog.text for name in names)
  (source := Input(tmp_path)).Fit()
  line = source.Summary()[0]
  for part in (
    '2 examples',
    'skipped 2 (its samples are not on the scale',
    'skipped 1 (its channels cancel',
    'cut 1 (the audio ends before its header says',
    'skipped 1 (it cannot be decoded',
    'skipped 1 (there is no such audio file',
    'skipped 1 (it has no transcript',
  ):
    assert part in line


def test_the_tool_counts_transcripts_without_audio(tmp_path, capsys):
  (tmp_path / 'a.wav').write_bytes(File())
  (table := tmp_path / 'x,y.csv').write_text(
    'path,transcript\na.wav,A\nb.wav,B\nc.wav,C'
  )
  flags = [f'--out={tmp_path}/out', f'--transcripts={table}']
  assert create_asr_features.Main([str(tmp_path), *flags]) == 0
  assert (
    'skipped 2 (a transcript has no audio; first at b.wav)' in capsys.readouterr().err
  )


@pytest.mark.parametrize('name', ['in', 'in/a.wav'])
def test_no_permission_is_an_error_and_is_not_remembered(name, monkeypatch):
  with denial.OpenFolder() as folder, denial.OpenFolder() as cache:
    (folder / 'in').mkdir()
    for file in 'in/a.wav', 'b.wav':
      (folder / file).write_bytes(File())
    Input(folder, 'in/a.wav,a\nb.wav,b\n').Fit()
    cache.chmod(0o777)
    monkeypatch.setenv('LINGO_CACHE', str(cache))
    denied = denial.Denied(folder / name)
    with denied, pytest.raises(errors.DataError, match=r'a.wav: .*Permission denied'):
      Input(folder).Fit()
    (source := Input(folder)).Fit()
    assert '2 examples' in source.Summary()[0]


@pytest.mark.parametrize(
  'content',
  [
    [],
    None,
    {'version': 1},
    {'version': 1, 'mean': 'a', 'deviation': {}},
    {'version': 1, 'mean': [None] * 80, 'deviation': [1] * 80},
    {'version': 1, 'mean': [0] * 80, 'deviation': [0] * 80},
    {'version': 1, 'mean': [0], 'deviation': [1]},
    {'version': 2, 'mean': [0] * 80, 'deviation': [1] * 80},
  ],
)
def test_bad_statistics_are_named(tmp_path, content):
  (tmp_path / 'feature_statistics.json').write_text(json.dumps(content))
  with config.UseAssets(tmp_path), pytest.raises(errors.DataError, match='statistics'):
    Input(tmp_path).Statistics()


def Session(folder, transcripts, *settings):
  """Each clip has 18 frames, and so 6 steps."""
  (folder / 'a.wav').write_bytes(File(WAVE[:1600]))
  for split in 'train', 'dev':
    rows = ''.join(f'a.wav,{transcript}\n' for transcript in transcripts)
    (folder / f'{split}.csv').write_text(f'path,transcript\n{rows}')
  family = families.FAMILIES['asr']
  overrides = [*family.Overrides(folder), *settings]
  return lingo.Session(
    family.model, folder / 'run', datadir=folder, overrides=overrides
  )


def test_what_ctc_cannot_align_is_counted(tmp_path, caplog):
  session = Session(tmp_path, ['abcdef', 'aabcde', 'abcdefg', 'aabcd'])
  session.task.CheckInput('train', session.task.input_generator)
  assert '2 of 4 utterances are too short' in caplog.text
  assert 'first at train.csv:3' in caplog.text
  assert session.Evaluate('dev')['too_short'] == 0.5


def test_nothing_fits(tmp_path):
  with pytest.raises(errors.DataError, match=r'nothing to learn from.*STRIDE'):
    Session(tmp_path, ['abcdefg'] * 2).Train(1)
  assert Session(tmp_path, ['abcdefg'] * 2, 'STRIDE=2').Train(1)['train']['loss'] > 0


@pytest.mark.parametrize(
  'setting',
  ['task.beam_size', 'STRIDE', 'NUM_BINS', 'SAMPLE_RATE', 'input.max_labels'],
)
def test_absurd_sizes(tmp_path, setting):
  with pytest.raises(errors.ConfigError, match='the limit is'):
    Session(tmp_path, ['a'], f'{setting}=1000000')


def test_a_long_clip_pads_no_short_one(tmp_path):
  paths, shapes = [], []
  for i, size in enumerate([800, 80_000, 901]):
    (tmp_path / f'{i}.wav').write_bytes(File(WAVE[:size]))
    paths.append(str(tmp_path / f'{i}.wav'))

  def Run(name, samples, lengths):
    shapes.append(samples.shape)
    labels = [3 + length % 7 for length in lengths]
    return {
      'log_probs': 9 * np.eye(12, dtype='f')[labels, None],
      'lengths': [1] * len(labels),
    }

  class Digits(text.BaseTokenizer):
    def Decode(self, ids):
      return str(ids[0] - 3)

  features = asr.MelAsrFrontend.Params().Set(sample_rate=8000)
  p = frontend.Transcriber.Params().Set(tokenizer=Digits.Params(), features=features)
  assert list(p.Instantiate().Predict(Run, paths)) == ['2', '4', '5']
  assert shapes == [(2, 901), (1, 80_000)]
  with pytest.raises(errors.DataError, match=r'(?s)1.wav: it lasts 10 s.*absent'):
    list(p.Set(max_seconds=5).Instantiate().Predict(Run, [*paths, 'absent']))
