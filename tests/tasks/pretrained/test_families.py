"""Each family against what transformers gave (see record_families.py)."""

import json
import os
import pathlib

import numpy as np
import pytest
import safetensors.numpy
import soundfile
import tensorflow as tf

import chats
import tiny_pretrained
from lingo import core, errors, hub, metrics, rewrites, runtime, text
from lingo.tasks import bert, lm, pretrained
from lingo.tasks.bert import rows
from lingo.tasks.pretrained import llama, registry

_RECORDED = np.load(tiny_pretrained.FAMILIES_FILE)
_SMOL = 'HuggingFaceTB/SmolLM2-135M-Instruct'


def _Names(*names):
  marked = [pytest.param(n, marks=[pytest.mark.slow] * ('/' in n)) for n in names]
  return pytest.mark.parametrize('name', marked)


@pytest.fixture
def source(name, tmp_path):
  if '/' not in name:
    return tiny_pretrained.WriteRecorded(name, tmp_path / 'model')
  try:
    for file in ('config.json', 'tokenizer.json', 'model.safetensors'):
      hub.File(name, file)
  except hub.UnreachableError as e:
    (pytest.fail if os.environ.get('CI') else pytest.skip)(str(e))
  return name


@pytest.fixture
def want(name):
  keys = (k.removeprefix(f'{name}:') for k in _RECORDED if k.startswith(f'{name}:'))
  return core.NestedMap({k: _RECORDED[f'{name}:{k}'] for k in keys if '.' not in k})


@pytest.fixture
def predictor(source, tmp_path):
  return runtime.Predictor(pretrained.MakeRun(source, tmp_path / 'run'))


def _Check(got, want, name):
  print(f'{name}: differs by {np.abs(got - want).max():.1e}')
  np.testing.assert_allclose(got, want, rtol=0, atol=1e-3)


def _CheckLogits(logits, want, name):
  _Check(tiny_pretrained.Summary(logits[want.attention_mask == 1]), want.logits, name)


def _Unpadded(want):
  pairs = zip(want.input_ids, want.attention_mask, strict=True)
  return [ids[mask == 1].tolist() for ids, mask in pairs]


@_Names('llama', 'llama3', 'mistral', 'mixtral', 'qwen2', 'qwen3', _SMOL)
def test_decoders(name, source, want):
  p = pretrained.TaskParams(source)
  p.rewrites[0].all_frozen = True
  task, tokenizer = p.Instantiate(), pretrained.TokenizerParams(source).Instantiate()
  assert [*map(tokenizer.Encode, tiny_pretrained.TEXTS)] == _Unpadded(want)
  greedy = want.greedy.astype(np.int32)
  with core.SetEval(True):
    _CheckLogits(task.Logits(task.theta, want.input_ids).numpy(), want, name)
    # Each token that was drawn is the likeliest after a prompt that is read in one pass.
    cache, start = task.InitStates(task.theta, *greedy.shape), greedy.shape[1] - 20
    x, cache = task.Extend(task.theta, greedy[:, :start], cache, 0)
    rest, _ = task.Extend(task.theta, greedy[:, start:-1], cache, start)
    logits = task.softmax.Logits(task.theta.softmax, tf.concat([x[:, -1:], rest], 1))
  np.testing.assert_array_equal(np.argmax(logits, -1), greedy[:, start:])


@_Names('llama', _SMOL)
def test_chats(source, want, predictor):
  template = text.ChatTemplate(pretrained.TokenizerParams(source).Instantiate())
  got = [template.Encode(messages)[0] for messages in chats.CONVERSATIONS]
  assert got == json.loads(str(want.chats))
  line = chats.QUESTION[0]['content']
  assert predictor.Predict(line, temperature=0, max_length=20) == str(want.reply)


@_Names('t5', 'flan-t5', 'google-t5/t5-small', 'google/flan-t5-small')
def test_t5(name, source, want, predictor):
  tokenizer = pretrained.TokenizerParams(source).Instantiate()
  ids = [[*tokenizer.Encode(x), tokenizer.eos_id] for x in tiny_pretrained.TEXTS]
  assert ids == _Unpadded(want)
  feeds = dict.fromkeys(['source', 'target'], want.input_ids)
  logits = predictor.Run('logits', 'score', lengths=[*map(len, ids)], **feeds)
  _CheckLogits(logits, want, name)
  assert predictor.Predict(chats.T5_PROMPT, max_length=20) == str(want.greedy)


@_Names('whisper', 'openai/whisper-tiny')
def test_whisper(name, want, predictor, request):
  samples = tiny_pretrained.Chirp()
  if '/' in name:
    path = request.getfixturevalue('shared_data') / 'lingvo/gan_or_vae.16k.wav'
    samples = soundfile.read(path, dtype='float32')[0]
  feeds, greedy = {'samples': 32768 * samples[None]}, want.greedy[0].tolist()
  logits = predictor.Run('logits', 'score', ids=want.greedy, **feeds)
  _Check(tiny_pretrained.Summary(logits[0]), want.logits, name)
  ids = predictor.Run('ids', prompt=[-1, *greedy[2:4]], beam_size=1, **feeds)
  assert len(greedy) > 8 and ids[0, : len(greedy) - 1].tolist() == greedy[1:]


@pytest.mark.slow
@pytest.mark.parametrize('name', ['openai/whisper-tiny'])
def test_whisper_transcribes_audio_of_several_windows(predictor, shared_data, tmp_path):
  folder = shared_data / 'ljspeech'
  clips = [soundfile.read(path)[0] for path in sorted(folder.glob('wavs/*.wav'))]
  soundfile.write(tmp_path / 'all.wav', np.concatenate(clips), 22050)
  said = [x.split('|')[2] for x in (folder / 'metadata.csv').read_text().splitlines()]
  words, heard = (
    [''.join(filter(str.isalpha, word)) for word in x.lower().replace('-', ' ').split()]
    for x in (' '.join(said), predictor.Predict(str(tmp_path / 'all.wav')))
  )
  metric = metrics.WordErrorRateMetric()
  metric.Update(' '.join(words), ' '.join(heard))
  print(f'WER over 50 s: {metric.value}')
  assert metric.value < 0.12 and heard[-3:] == words[-3:]


def _EncoderFeeds(source, want):
  tokenizer = pretrained.TokenizerParams(source).Instantiate()
  given = [
    rows.Row(tokenizer, [tokenizer.Encode(x)], 80) for x in tiny_pretrained.TEXTS
  ]
  assert given == _Unpadded(want)
  return rows.Padded(tokenizer, given)


@_Names(
  'roberta',
  'FacebookAI/roberta-base',
  'FacebookAI/xlm-roberta-base',
  'distilbert/distilbert-base-uncased',
)
def test_masked_models(name, source, want, predictor):
  _CheckLogits(predictor.Run('logits', **_EncoderFeeds(source, want)), want, name)
  if 'pair' in want:
    tokenizer = pretrained.TokenizerParams(source).Instantiate()
    pair = [*map(tokenizer.Encode, tiny_pretrained.TEXTS[1:])]
    assert rows.Row(tokenizer, pair, 80) == want.pair.tolist()
    line = 'Paris is the {} of France.'.format
    mask = pretrained.SpecialToken(source, 'mask_token')
    assert predictor.Predict(line(mask)) == line(want.filled)


@_Names('xlm-roberta', 'distilbert')
def test_classifiers(name, source, want, predictor):
  _Check(predictor.Run('logits', **_EncoderFeeds(source, want)), want.logits, name)
  classes = np.array(['no', 'maybe', 'yes'])[want.logits.argmax(1)]
  assert predictor.Predict(tiny_pretrained.TEXTS) == classes.tolist()


@_Names('sentence-transformers/all-MiniLM-L6-v2')
def test_a_sentence_encoder(name, want, predictor):
  vectors = np.array([*map(json.loads, predictor.Predict(tiny_pretrained.TEXTS))])
  _Check(vectors, want.embedding, name)


@_Names('roberta')
def test_a_new_classifier_takes_what_the_file_has(source, caplog):
  p = pretrained.TaskParams(source, bert.Classifier)
  task = p.Set(
    input=bert.LabelledTextInput.Params().Set(class_names='ab')
  ).Instantiate()
  assert 'starting afresh: pooler.w; pooler.b' in caplog.text
  stored = safetensors.numpy.load_file(f'{source}/model.safetensors')
  table = stored['roberta.embeddings.word_embeddings.weight']
  np.testing.assert_array_equal(task.theta.encoder.emb.wm, table)


@_Names('llama')
def test_frozen_matrices_stay_in_bfloat16(source):
  def Narrow(p):
    weights = core.BuildModel(p, dry=True).Weights()
    return {w.path for w in weights if w.dtype == tf.bfloat16}

  p = pretrained.TaskParams(source)
  assert not Narrow(p)
  p.train.freeze = ['emb']
  assert Narrow(p) == {'emb.wm'}
  p.rewrites = [*p.rewrites, rewrites.Lora.Params()]
  assert len(Narrow(p)) == 1 + 2 * 7
  p.train.warm_start.checkpoint = 'elsewhere'
  assert not Narrow(p)


def _Changed(source, **changes):
  path = pathlib.Path(source, 'config.json')
  path.write_text(json.dumps(json.loads(path.read_text()) | changes))
  return source


@pytest.mark.parametrize(
  'name, change, message',
  [
    ('llama', {'rope_parameters': {'rope_type': 'yarn'}}, 'rotary scaling .*yarn'),
    ('llama', {'rope_scaling': {'type': 'linear'}}, 'needs a positive factor'),
    ('llama', {'mlp_bias': True}, 'mlp_bias=True'),
    ('llama', {'quantization_config': {'bits': 4}}, 'quantization_config'),
    ('llama', {'tie_word_embeddings': 'no'}, 'tie_word_embeddings in config.json'),
    ('mixtral', {'num_experts_per_tok': 1}, 'num_experts_per_tok=1'),
    ('qwen2', {'layer_types': ['linear_attention'] * 2}, 'layer_types'),
    ('whisper', {'scale_embedding': True}, 'scale_embedding=True'),
    ('t5', {'feed_forward_proj': 'mish', 'dense_act_fn': 'mish'}, "activation 'mish'"),
    ('flan-t5', {'dense_act_fn': 'gelu'}, "dense_act_fn='gelu'"),
    ('llama3', {'tie_word_embeddings': True}, 'no place for: lm_head.weight'),
  ],
)
def test_a_setting_that_is_not_supported_is_an_error(source, change, message):
  with pytest.raises(errors.UserError, match=message):
    pretrained.TaskParams(_Changed(source, **change)).Instantiate()


def test_a_sentence_encoders_other_settings_are_read(tmp_path):
  source = tiny_pretrained.WriteBert(tmp_path / 'model')
  folder = pathlib.Path(_Changed(source, architectures=['BertModel']))
  files = {
    'modules.json': [{'type': 'Transformer'}, {'type': 'Pooling', 'path': 'pool'}],
    'pool/config.json': {'pooling_mode': 'mean'},
    'tokenizer_config.json': {'model_max_length': 7},
  }
  (folder / 'pool').mkdir()
  for name, content in files.items():
    (folder / name).write_text(json.dumps(content))
  assert pretrained.TaskParams(source).max_length == 7
  prompts = {'prompts': {'query': 'query: '}, 'default_prompt_name': 'query'}
  (folder / 'config_sentence_transformers.json').write_text(json.dumps(prompts))
  with pytest.raises(errors.ConfigError, match='default_prompt_name'):
    pretrained.TaskParams(source)


class Alpaca(llama.Llama):
  MODEL_TYPE = 'alpaca'


@_Names('llama')
def test_a_users_family_is_named_in_the_config(source, monkeypatch):
  monkeypatch.setattr(registry, '_REGISTERED', pretrained.Families())
  pretrained.Register(Alpaca)
  p = pretrained.TaskParams(_Changed(source, model_type='alpaca'), lm.ChatModel)
  monkeypatch.undo()
  assert p.rewrites[0].family is Alpaca and 'alpaca' not in pretrained.Families()
  assert isinstance(p.Instantiate(), lm.ChatModel)
