import json

import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

import lingo
from lingo.core import NestedMap
from lingo.tasks import image


def test_a_folder_of_images_trains_decodes_and_predicts(cli, write, tmp_path):
  folder, run = write('folders'), f'--logdir={tmp_path}/run'
  settings = [
    '--set=IMAGE_SHAPE=(8,8,3)',
    '--set=BATCH_SIZE=8',
    '--set=SCHEDULE_STEPS=30',
  ]
  status, _, err = cli(
    'train', '--model=image.mnist.LeNet5', run, f'--datadir={folder}', *settings
  )
  assert status == 0, err
  for command in ('eval', 'decode'):
    assert json.loads(cli(command, run, '--dataset=test', '--json')[1])['accuracy'] == 1
  lines = (
    (tmp_path / 'run/decoder_test/decoder_out_000000030.txt').read_text().splitlines()
  )
  assert len(lines) == 13 and lines[0] == 'test/a top/00.PNG\ta top'

  files = [folder / 'test/c low/02.PNG', '', f'"{folder}/test/a top/00.PNG" ']
  assert cli('predict', run, *files)[1] == 'c low\n\na top\n'
  assert cli('export', run, f'--out={tmp_path}/export')[0] == 0
  out = cli('predict', f'--logdir={tmp_path}/export', '--top_k=9', files[0])[1].split(
    '\t'
  )
  assert out[0] == 'c low' and sum(map(float, out[1::2])) == pytest.approx(1, abs=1e-3)
  for path, message in (
    (folder / 'absent.png', 'cannot be read'),
    (__file__, 'not an image'),
  ):
    status, _, err = cli('predict', run, path)
    assert status == 2 and message in err


def test_accuracies_equal_scikit_learns():
  source = image.ImageInput.Params().Set(num_classes=6, image_shape=(2, 2, 1))
  task = image.Classifier.Params().Set(input=source, top_k=2).Instantiate()
  rng = np.random.default_rng(0)
  batch = NestedMap(
    image=rng.integers(256, size=[50, 2, 2, 1], dtype=np.uint8),
    label=rng.integers(6, size=50, dtype=np.int32),
    weight=rng.integers(3, size=50).astype(np.float32),
  )
  found, _ = task.FPropDefaultTheta(batch.Transform(tf.constant))
  logits = task.softmax.Logits(
    task.theta.softmax, task.ComputePredictions(task.theta, batch)
  )
  for name, k in ('accuracy', 1), ('top_2_accuracy', 2):
    expected = metrics.top_k_accuracy_score(
      batch.label, logits, k=k, sample_weight=batch.weight
    )
    assert float(found[name][0]) == pytest.approx(expected)

  found, _ = task.FProp(
    task.theta.Transform(tf.zeros_like), batch.Transform(tf.constant)
  )
  first = np.average(batch.label == 0, weights=batch.weight)
  assert float(found['accuracy'][0]) == pytest.approx(first)  # A tie is not a hit.


@pytest.mark.slow
def test_convnet_learns_fashion_mnist(tmp_path, fashion_mnist):
  session = lingo.Session(
    'image.fashion_mnist.ConvNet',
    tmp_path,
    datadir=fashion_mnist,
    overrides={'SCHEDULE_STEPS': 200},
  )
  session.Train()
  assert session.Evaluate('test')['accuracy'] > 0.85
