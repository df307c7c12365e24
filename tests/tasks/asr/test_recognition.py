import itertools

import numpy as np
import soundfile

import lingo
import toys

_HERTZ = {'a': 500, 'b': 1200, 'c': 2500}


def test_learns_to_spell_tones_and_exports_a_model_of_waveforms(tmp_path):
  words = [''.join(w) for n in (2, 3) for w in itertools.permutations(_HERTZ, n)]
  for word in words:
    wave = np.concatenate(
      [0.3 * np.sin(2 * np.pi * _HERTZ[c] * np.arange(1600) / 16000) for c in word]
    )
    soundfile.write(tmp_path / f'{word}.wav', wave, 16000)
  for split in ('train', 'dev'):
    (tmp_path / f'{split}.csv').write_text(
      'path,transcript\n' + ''.join(f'{w}.wav,{w}\n' for w in words)
    )
  small = {
    'NUM_LAYERS': 1,
    'MODEL_DIM': 16,
    'NUM_BINS': 20,
    'BATCH_FRAMES': 300,
    'SCHEDULE_STEPS': 250,
    'WARMUP_STEPS': 10,
    'LEARNING_RATE': 0.02,
    'input.num_buckets': 1,
  }
  session = toys.Trained(
    tmp_path / 'run', small, 'asr.audio.Conformer', datadir=tmp_path
  )
  assert session.History('dev')[-1]['wer'] == 0
  assert 'REF: abc' in next(session.logdir.glob('decoder_dev/decoder_out*')).read_text()

  frames = np.concatenate(
    [
      b.frames[b.frames_paddings == 0]
      for b in session.task.input_generator.EvalBatches()
    ]
  )
  np.testing.assert_allclose(session.task.vars.feature_mean, frames.mean(0), 1e-4)
  np.testing.assert_allclose(session.task.vars.feature_deviation, frames.std(0), 1e-4)

  predictor = lingo.Predictor(session.Export(tmp_path / 'export'))
  paths = [str(tmp_path / f'{word}.wav') for word in words]
  for options in {}, {'beam_size': 1, 'batch_size': 1}:
    assert predictor.Predict(['', *paths], **options) == ['', *words]
