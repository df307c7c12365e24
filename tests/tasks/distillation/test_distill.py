"""A student's loss, its frozen teacher, and what is left of that afterwards."""

import numpy as np
import pytest
import scipy.special
import tensorflow as tf

import families
import tiny_pretrained
from lingo import core, errors, runtime
from lingo.tasks import distillation, lm, pretrained

_FAMILIES = families.FAMILIES | families.RECORDED


def test_the_loss_mixes_the_labels_with_the_teachers_distribution(tmp_path):
  sources = [tiny_pretrained.WriteRecorded(x, tmp_path / x) for x in ('llama', 'qwen3')]
  plain = [pretrained.TaskParams(source).Instantiate() for source in sources]
  p = pretrained.TaskParams(sources[0])
  p.input = lm.PackedTextInput.Params().Set(
    tokenizer=pretrained.TokenizerParams(sources[0]), seq_len=5, batch_size=2
  )
  distill = distillation.Distill.From(sources[1], p).Set(weight=0.25, temperature=2.0)
  task = p.Set(rewrites=[*p.rewrites, distill]).Instantiate()
  ids, labels = np.random.RandomState(0).randint(99, size=[2, 2, 5]).astype(np.int32)
  weights = np.float32([[1, 1, 1, 1, 1], [0, 1, 1, 0, 0]])
  batch = core.NestedMap(ids=ids, labels=labels, weights=weights)
  student, teacher = (
    scipy.special.softmax(x.Logits(x.theta, ids).numpy() / 2, -1) for x in plain
  )
  each = scipy.special.rel_entr(teacher, student).sum(-1)
  own = plain[0].FProp(plain[0].theta, batch)[0]['loss'][0].numpy()
  wanted = 0.75 * own + 0.25 * 4 * np.average(each, weights=weights)
  assert task.FProp(task.theta, batch)[0]['loss'][0].numpy() == pytest.approx(
    wanted, 1e-5
  )
  with core.SetEval(True):
    assert task.FProp(task.theta, batch)[0]['loss'][0].numpy() == pytest.approx(
      own, 1e-5
    )
  assert not any(weight.trainable for weight in task.teacher.Weights())


def _Session(key, folder, name, *changes):
  family = _FAMILIES[key]
  settings = [*family.Overrides(folder), *changes]
  return runtime.Session(
    family.model, folder / name, datadir=folder, overrides=settings
  )


@pytest.mark.slow
@pytest.mark.parametrize('key', ['lm', 'asr', 'image'])
def test_a_run_teaches_and_is_absent_from_the_export(key, tmp_path):
  lines = [x.format(data=tmp_path) for x in _FAMILIES[key].write(tmp_path)]
  teacher = _Session(key, tmp_path, 'teacher')
  teacher.Train(3)
  changes = 'task.random_seed=7', f'--teacher={teacher.logdir}'
  student = _Session(key, tmp_path, 'student', *changes)
  assert student.Train(2)['train']['teacher_divergence'] > 0
  stored = tf.train.load_checkpoint(str(teacher.logdir / 'train'))
  for weight in student.task.teacher.Weights():
    given = stored.get_tensor(weight.path.removeprefix('teacher.'))
    np.testing.assert_allclose(
      weight.variable, given.astype(np.float32), atol=1e-3 * (key == 'image')
    )
  sizes = []
  for session in teacher, student:
    out = session.Export(session.logdir / 'export')
    shapes = tf.train.list_variables(str(out / 'variables/variables'))
    sizes.append(sum(np.prod(shape) for _, shape in shapes))
  assert sizes[0] == sizes[1]
  teacher.logdir.rename(tmp_path / 'gone')
  resumed = runtime.Session(logdir=student.logdir)
  assert resumed.Train(3)['train']['teacher_divergence'] > 0 and resumed.Predict(lines)


@pytest.mark.slow
def test_a_pretrained_teacher_is_absent_from_a_hugging_face_export(tmp_path):
  _FAMILIES['chat'].write(tmp_path)
  teacher = tiny_pretrained.WriteRecorded('qwen3', tmp_path / 'teacher')
  student = _Session('chat', tmp_path, 'student', f'--teacher={teacher}', 'LORA_RANK=2')
  assert student.Train(2)['train']['teacher_divergence'] > 0
  out = pretrained.Export(student.logdir, tmp_path / 'out')
  assert pretrained.TaskParams(str(out)).rewrites[0].architecture == 'llama'


@pytest.mark.slow
def test_a_teacher_with_another_vocabulary_is_refused(tmp_path):
  _FAMILIES['lm'].write(tmp_path)
  published = tiny_pretrained.WriteRecorded('llama', tmp_path / 'model')
  with pytest.raises(errors.ConfigError, match='another vocabulary'):
    _Session('lm', tmp_path, 'a', f'--teacher={published}').Train(1)
  _Session('lm', tmp_path, 'teacher').Train(1)
  with pytest.raises(errors.UserError, match='vocabular'):
    _Session(
      'lm', tmp_path, 'b', 'VOCAB_SIZE=40', f'--teacher={tmp_path}/teacher'
    ).Train(1)
