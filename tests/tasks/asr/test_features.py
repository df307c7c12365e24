import io
import itertools
import tarfile

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from lingo import core, data, testing
from lingo.tasks import asr
from lingo.tasks.asr import audio, ctc
from lingo.tools import create_asr_features


def Tone(rate, kind='WAV', subtype=None, channels=1, hertz=1000):
  wave = 0.3 * np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate)
  file = io.BytesIO()
  soundfile.write(file, np.stack([wave] * channels, 1), rate, subtype, format=kind)
  return file.getvalue()


def test_log_mel_matches_lingvo(reference):
  expected = np.load(reference / 'logmel.npz')
  found = asr.MelAsrFrontend.Params().Instantiate().Extract(expected['excerpt_samples'])
  np.testing.assert_allclose(found, expected['excerpt_log_mel'][0, :, :, 0], atol=5e-3)


def test_log_mel_of_a_recording_matches_lingvo(reference, shared_data):
  samples = audio.DecodeAudio(
    (shared_data / 'lingvo/gan_or_vae.16k.wav').read_bytes(), 16000
  )
  found = asr.MelAsrFrontend.Params().Instantiate().Extract(samples)
  np.testing.assert_allclose(
    found, np.load(reference / 'logmel.npz')['log_mel'][0, :, :, 0], atol=5e-3
  )


@pytest.mark.parametrize('rate', [8000, 22050, 48000])
@pytest.mark.parametrize(
  'content',
  [Tone(16000), Tone(44100, 'WAV', 'FLOAT', 2), Tone(8000, 'FLAC'), Tone(32000, 'MP3')],
  ids=['wav', 'stereo float', 'flac', 'mp3'],
)
def test_any_file_at_any_rate_gives_the_same_tone(content, rate):
  samples = audio.DecodeAudio(content, rate)
  assert np.abs(samples[rate // 8 : rate // 4]).max() == pytest.approx(
    0.3 * 32768, rel=0.1
  )
  frames = (
    asr.MelAsrFrontend.Params().Set(sample_rate=rate).Instantiate().Extract(samples)
  )
  low, tone, high = 1127 * np.log1p(
    np.array([125, 1000, min(7600, 0.475 * rate)]) / 700
  )
  assert frames[20].argmax() == pytest.approx(
    81 * (tone - low) / (high - low) - 1, abs=1
  )


def test_spec_augment_masks_within_its_limits():
  p = asr.SpecAugment.Params()
  masked = (
    p.Instantiate().FPropDefaultTheta(tf.ones([200, 100, 40]), tf.zeros([200, 100]))
    == 0
  )
  bands, spans = (np.all(masked, axis).mean(1) for axis in (1, 2))
  assert 0.2 < bands.mean() < 0.3 and bands.max() <= 0.6
  assert 0.1 < spans.mean() < 0.13 and spans.max() <= 0.25
  testing.CheckLayer(p, testing.Floats('B', 'T', 8), testing.Paddings('B', 'T'))


def test_ctc_equals_a_sum_over_all_paths():
  log_probs = tf.nn.log_softmax(
    np.random.default_rng(1).normal(size=[1, 4, 3]).astype('f')
  )
  totals = {}
  for path in itertools.product(range(3), repeat=4):
    text = tuple(x for x, _ in itertools.groupby(path) if x != 2)
    totals[text] = totals.get(text, 0) + np.exp(
      log_probs.numpy()[0, range(4), path].sum()
    )
  labels = tf.constant([[0, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]])
  loss, fits = ctc.Loss(
    tf.tile(log_probs, [4, 1, 1]),
    tf.constant([4, 4, 4, 0]),
    labels,
    tf.constant([2, 3, 3, 0]),
  )
  np.testing.assert_allclose(np.exp(-loss), [totals[0, 0], totals[0, 1, 0], 1, 1], 1e-5)
  assert fits.numpy().tolist() == [True, True, False, False]
  assert tuple(ctc.Search(log_probs, [4], 30)[0].numpy()) == max(totals, key=totals.get)
  greedy = [x for x, _ in itertools.groupby(log_probs.numpy()[0].argmax(1)) if x != 2]
  assert ctc.Search(log_probs, [4], 1)[0].numpy().tolist() == greedy


def Read(folder, pattern):
  p = asr.SpeechInput.Params().Set(batch_size=9, datadir=str(folder))
  p.file_datasource = data.SimpleDataSource.Params().Set(file_pattern=pattern)
  with core.SetEval(True):
    source = p.Instantiate()
  source.Fit()
  (batch,) = source.EvalBatches()
  return {
    u.decode(): (t.decode(), f.tobytes())
    for u, t, f in zip(batch.uttid, batch.transcript, batch.frames, strict=True)
    if u
  }


def test_the_tool_shards_a_tarball_and_names_what_it_skips(tmp_path, capsys):
  members = {
    's/1/1-0.flac': Tone(16000, 'FLAC'),
    's/1/1-1.wav': Tone(8000),
    's/1/1-2.wav': b'junk',
    's/1/1-3.wav': Tone(8000),
    's/1/._1-0.flac': b'',
    's/1/1.trans.txt': b'1-0 ONE A\r\n1-1 TWO\r1-2 BAD',
  }
  with tarfile.open(tarball := tmp_path / 'a.tar.gz', 'w:gz') as archive:
    for name, content in members.items():
      info = tarfile.TarInfo(name)
      info.size = len(content)
      archive.addfile(info, io.BytesIO(content))

  def Run(out, *flags):
    return create_asr_features.Main(
      [str(tarball), f'--out={tmp_path}/{out}.tfrecord', *flags]
    )

  assert Run('all', '--num_shards=2') == 0
  out, err = capsys.readouterr()
  assert 'Wrote 2 utterances' in out and 'skipped 2' in out
  assert (
    '1-2.wav: it cannot be decoded' in err and '1-3.wav: it has no transcript' in err
  )
  assert [Run('job', '--num_shards=2', f'--shard_id={i}') for i in (0, 1)] == [0, 0]
  everything, jobs = (
    [f.read_bytes() for f in sorted(tmp_path.glob(f'{k}.*'))] for k in ('all', 'job')
  )
  assert everything == jobs and len(jobs) == 2

  (tmp_path / 't.csv').write_text(
    'Path;Transcript\n1/1-0.flac;ONE A\ns\\1\\1-1.wav;TWO\nabsent.wav;X\n'
  )
  from_records = Read(tmp_path, 'all.tfrecord-*')
  assert {k: v[0] for k, v in from_records.items()} == {'1-0': 'ONE A', '1-1': 'TWO'}
  assert Read(tmp_path, 't.csv') == from_records
  assert Run('csv', f'--transcripts={tmp_path}/t.csv') == 0
  assert Read(tmp_path, 'csv.tfrecord-*') == from_records

  (tmp_path / 't.csv').write_text('path,transcript\nabsent.wav,X\n')
  assert Run('none', f'--transcripts={tmp_path}/t.csv') == 2
  tarball.write_bytes(tarball.read_bytes()[:-30])
  assert Run('none') == 2 and not list(tmp_path.glob('*none*'))
