import numpy as np
import tensorflow as tf

from lingo import core, optim
from lingo.compat import audio_lib, optimizer
from lingo.optim.base import VarGrad


def test_features_match_lingvo(reference, shared_data):
  wav = (shared_data / 'lingvo/gan_or_vae.16k.wav').read_bytes()
  expected = np.load(reference / 'logmel.npz')['log_mel']
  np.testing.assert_allclose(audio_lib.ExtractLogMelFeatures(wav), expected, atol=5e-3)
  with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    found = session.run(audio_lib.ExtractLogMelFeatures(tf.constant(wav)))
  np.testing.assert_allclose(found, expected, atol=5e-3)
  mfcc = audio_lib.AudioToMfcc(16000, audio_lib.DecodeWav(wav)[1], 25, 25, 40)
  assert mfcc.shape == (1, 126, 40)
  np.testing.assert_allclose(mfcc[0, 40, :2], [-1.0328747, 5.5028887], atol=1e-3)


def test_flac_becomes_the_same_wav(shared_data):
  path = shared_data / 'lingvo/gan_or_vae.flac'
  found = audio_lib.DecodeWav(audio_lib.DecodeFlacToWav(path.read_bytes()))
  expected = audio_lib.DecodeWav(path.with_suffix('.wav').read_bytes())
  assert found[0] == expected[0]
  np.testing.assert_array_equal(found[1], expected[1])


def test_an_optimizer_map_takes_lingvos_steps():
  parts = {
    'w': (optimizer.Adam.Params(), 0.5),
    'default_optimizer': (optimizer.SGD.Params(), 2.0),
  }
  opt = optimizer.CompositeOptimizer.Params().Set(optimizer_map=parts).Instantiate()
  w, b = tf.Variable(1.76, name='w'), tf.Variable(0.95, name='b')
  for dw, db in (-0.1, 0.44), (1.49, 0.86), (2.27, 0.15):
    pairs = VarGrad(w, tf.constant(dw)), VarGrad(b, tf.constant(db))
    opt.Apply(0.1, core.NestedMap(w=pairs[0], b=pairs[1]))
  np.testing.assert_allclose([w.numpy(), b.numpy()], [1.49603, -1.95], atol=1e-4)


def test_shampoo_takes_lingvos_momentum():
  opt = optimizer.DistributedShampoo.Params().Set(momentum=0.5).Instantiate()
  assert isinstance(opt, optim.DistributedShampoo)
  assert opt.params.beta1 == 0.5
