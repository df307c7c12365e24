"""Imported models against numbers recorded from transformers (see record.py)."""

import json
import os
import pathlib

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import tiny_pretrained
from lingo import core, errors, hub, layers, rewrites, runtime
from lingo.tasks import bert, pretrained
from lingo.tasks.bert import rows

_RECORDED = np.load(pathlib.Path(__file__).with_name('transformers.npz'))
_WRITERS = {
  'bert-tiny': tiny_pretrained.WriteBert,
  'gpt2-tiny': tiny_pretrained.WriteGpt2,
}


def _Real(name):
  return pytest.param(name, marks=pytest.mark.slow)


def _Sources(*names):
  return pytest.mark.parametrize('source', names, indirect=True)


_BERTS = _Sources('bert-tiny', _Real('google-bert/bert-base-uncased'))
_GPTS = _Sources(
  'gpt2-tiny', _Real('distilbert/distilgpt2'), _Real('openai-community/gpt2')
)
_REPLACES = {
  name: rewrites.Replace.Params().Set(select=select, new_class=new_class)
  for name, select, new_class in (
    ('embeddings', 'SimpleEmbeddingLayer', layers.SlicedEmbeddingLayer),
    ('attention', 'MultiHeadedAttention', layers.FusedAttention),
    ('projection', '**.fc[1],transform', layers.SlicedProjectionLayer),
    ('head', 'softmax', layers.SlicedSoftmax),
  )
}


@pytest.fixture
def source(request, tmp_path):
  if request.param in _WRITERS:
    return _WRITERS[request.param](tmp_path / request.param)
  try:
    for name in ('config.json', 'tokenizer.json', 'model.safetensors'):
      hub.File(request.param, name)
  except hub.UnreachableError as e:
    (pytest.fail if os.environ.get('CI') else pytest.skip)(str(e))
  return request.param


def _Recorded(source):
  prefix = source.rpartition('/')[2] + ':'
  return core.NestedMap(
    {k.removeprefix(prefix): x for k, x in _RECORDED.items() if k.startswith(prefix)}
  )


def _BertInputs(want):
  paddings = 1 - want.attention_mask.astype(np.float32)
  return core.NestedMap(
    ids=want.input_ids, paddings=paddings, type_ids=want.token_type_ids
  ).Transform(tf.constant)


def _CheckLogits(task, source):
  want = _Recorded(source)
  assert not want.attention_mask.all()
  is_bert = isinstance(task, bert.MaskedLanguageModel)
  with core.SetEval(True):
    inputs = _BertInputs(want) if is_bert else {'ids': want.input_ids}
    logits = task.Logits(task.theta, **inputs).numpy()
  got = tiny_pretrained.Summary(logits[want.attention_mask == 1])
  print(f'{source}: logits differ by {np.abs(got - want.logits).max():.1e}')
  np.testing.assert_allclose(got, want.logits, rtol=0, atol=1e-3)


@_GPTS
def test_gpt2_agrees_with_transformers(source):
  task, want = pretrained.TaskParams(source).Instantiate(), _Recorded(source)
  _CheckLogits(task, source)
  tokenizer = pretrained.TokenizerParams(source).Instantiate()
  for text, ids, mask in zip(
    tiny_pretrained.TEXTS, want.input_ids, want.attention_mask, strict=True
  ):
    assert tokenizer.Encode(text) == ids[mask == 1].tolist()
  prompt = tokenizer.Encode(tiny_pretrained.TEXTS[1])
  with core.SetEval(True):
    ids = task.Generate(
      task.theta,
      tf.constant([prompt + [0] * 20]),
      prompt_lengths=tf.constant([len(prompt)]),
      seeds=tf.zeros([1], tf.int64),
      temperature=0.0,
    )
  np.testing.assert_array_equal(ids, want.greedy)


@_BERTS
def test_bert_classifier_agrees_with_transformers(source):
  want, tokenizer = _Recorded(source), pretrained.TokenizerParams(source).Instantiate()
  pairs = zip(tiny_pretrained.TEXTS, ['Yes.', 'It is in France.', 'No'], strict=True)
  given = [rows.Row(tokenizer, [*map(tokenizer.Encode, pair)], 80) for pair in pairs]
  for name, x in rows.Padded(tokenizer, given).items():
    np.testing.assert_array_equal(x, _BertInputs(want)[name])
  p = pretrained.TaskParams(source, bert.Classifier)
  task = p.Set(
    input=bert.LabelledTextInput.Params().Set(class_names='ab')
  ).Instantiate()
  with core.SetEval(True):
    pooled = task.ComputePredictions(task.theta, _BertInputs(want))
  np.testing.assert_allclose(pooled[:, :8], want.pooled, atol=1e-3)


@_BERTS
@pytest.mark.parametrize('names', [(), *zip(_REPLACES), tuple(_REPLACES)], ids='+'.join)
def test_bert_agrees_when_replaced_saved_and_restored(source, names, tmp_path):
  (tmp_path / 'train.txt').write_text('a b\nc d\n')
  overrides = {'PRETRAINED': source, 'MAX_LENGTH': 80}
  plain = runtime.Session('bert.text.MaskedLm', tmp_path / 'run', overrides=overrides)
  overrides['task.rewrites'] = [*plain.config.task.rewrites, *map(_REPLACES.get, names)]
  session = runtime.Session(
    'bert.text.MaskedLm', tmp_path / 'run', datadir=tmp_path, overrides=overrides
  )
  _CheckLogits(session.task, source)
  saved = session.Save()
  restored = runtime.Session(logdir=tmp_path / 'run').task
  for file in saved.parent.iterdir():  # They are large.
    file.unlink()
  classes = {type(layer) for layer in restored.Layers()}
  assert [n for n, p in _REPLACES.items() if p.new_class in classes] == list(names)
  _CheckLogits(restored, source)
  # A sliced head differs only in its loss.
  want = _Recorded(source)
  batch = _BertInputs(want)
  batch.labels = tf.zeros_like(batch.ids)
  batch.weights = 1 - batch.paddings
  with core.SetEval(True):
    loss = restored.FProp(restored.theta, batch)[0]['loss'][0]
  assert float(loss) == pytest.approx(
    (want.logits[:, -1] - want.logits[:, 0]).mean(), abs=1e-3
  )


@_Sources(
  *(
    _Real(n)
    for a in pretrained.Families().values()
    for n in vars(a).get('PUBLISHED', ())
  )
)
def test_built_in_settings_are_the_published_ones(source):
  folder = hub.File(source, 'config.json').parent
  built_in, read = (pretrained.TaskParams(s).Set(rewrites=[]) for s in (source, folder))
  assert built_in.ToText() == read.ToText()
  built_in, read = (
    pretrained.TokenizerParams(s).Set(source='') for s in (source, folder)
  )
  assert built_in.ToText() == read.ToText()


def _Edit(source, change):
  path = pathlib.Path(source, 'model.safetensors')
  tensors = safetensors.numpy.load_file(path)
  change(tensors)
  safetensors.numpy.save_file(tensors, path)


@_Sources('gpt2-tiny')
@pytest.mark.parametrize(
  'name, value, message',
  [
    ('ln_f.bias', None, r'ln_f.bias \(for stack.final_ln.bias\) is missing'),
    ('h.2.ln_1.bias', np.zeros(8), 'no place for: h.2.ln_1.bias'),
    ('h.1.mlp.c_fc.weight', np.zeros([32, 8]), r'h.1.mlp.c_fc.weight .* is \[32, 8\]'),
    ('ln_f.bias', np.zeros(8, np.int8), 'ln_f.bias is I8'),
  ],
)
def test_a_bad_weight_is_named(source, name, value, message):
  key = f'transformer.{name}'
  _Edit(source, lambda t: t.pop(key) if value is None else t.update({key: value}))
  with pytest.raises(errors.DataError, match=message):
    pretrained.TaskParams(source).Instantiate()


@_Sources('gpt2-tiny')
@pytest.mark.parametrize(
  'change, message',
  [
    ({'model_type': 'mamba'}, "architecture 'mamba'"),
    ({'scale_attn_weights': False}, 'scale_attn_weights=False'),
    ({'activation_function': 'mish'}, "activation 'mish'"),
    ({'n_layer': '2'}, "n_layer in config.json is '2'"),
  ],
)
def test_an_unknown_architecture_is_named(source, change, message):
  path = pathlib.Path(source, 'config.json')
  path.write_text(json.dumps(json.loads(path.read_text()) | change))
  with pytest.raises(errors.UserError, match=message):
    pretrained.TaskParams(source)


@_Sources('gpt2-tiny')
def test_only_whole_safetensors_are_read(source):
  path = pathlib.Path(source, 'model.safetensors')
  path.write_bytes(path.read_bytes()[:-9])
  with pytest.raises(errors.DataError, match='is damaged'):
    pretrained.TaskParams(source).Instantiate()
  path.rename(path.with_name('pytorch_model.bin'))
  with pytest.raises(errors.DataError, match='reads no other format'):
    pretrained.TaskParams(source).Instantiate()


@_Sources('gpt2-tiny')
def test_shards_of_bfloat16(source):
  folder = pathlib.Path(source)
  tensors = safetensors.numpy.load_file(folder / 'model.safetensors')
  (folder / 'model.safetensors').unlink()
  places = {name: f'{i % 2}.safetensors' for i, name in enumerate(tensors)}
  low = {name: x.astype(tf.bfloat16.as_numpy_dtype) for name, x in tensors.items()}
  for file in set(places.values()):
    safetensors.numpy.save_file(
      {k: low[k] for k in low if places[k] == file}, folder / file
    )
  index = folder / 'model.safetensors.index.json'
  index.write_text(json.dumps({'weight_map': places}))
  table = pretrained.TaskParams(source).Instantiate().theta.emb.wm
  np.testing.assert_array_equal(table, low['transformer.wte.weight'].astype(np.float32))
  index.write_text(json.dumps({'weight_map': {'x': '../0.safetensors'}}))
  with pytest.raises(errors.DataError, match='files beside it'):
    pretrained.TaskParams(source).Instantiate()


@_Sources('gpt2-tiny')
def test_text_stays_text(source):
  tokenizer = pretrained.TokenizerParams(source).Instantiate()
  text = ' é <|endoftext|>\n\n\tx\n'
  ids = tokenizer.EncodeDocument(text)
  assert tokenizer.eos_id not in ids and ids[-1] == tokenizer.line_end_id
  assert tokenizer.DecodeDocument(ids) == text


def test_published_models_resolve_without_the_hub(monkeypatch, cli):
  monkeypatch.setattr(hub, 'FindFile', lambda *args: pytest.fail(f'fetched {args}'))
  for model in ('lm.gpt2.FineTune', 'bert.text.Classifier', 'bert.text.MaskedLm'):
    status, out, _ = cli('show', f'--model={model}')
    assert status == 0 and 'LoadWeights' in out
