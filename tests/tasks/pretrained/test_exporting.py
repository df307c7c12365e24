"""Exports for transformers. With `make test-peers`, each is loaded there too."""

import json
import os
import pathlib
import subprocess

import numpy as np
import pytest
import safetensors.numpy
import soundfile

import chats
import families
import tiny_pretrained
from lingo import errors, runtime
from lingo.tasks import pretrained
from lingo.tasks.pretrained import mapping

_SMOL = 'HuggingFaceTB/SmolLM2-135M-Instruct'
_TINY = (
  'llama llama3 mistral mixtral qwen2 qwen3 roberta xlm-roberta distilbert t5 flan-t5 '
  'whisper'
)
_REAL = (
  f'{_SMOL} distilbert/distilgpt2 google-t5/t5-small google/flan-t5-small '
  'openai/whisper-tiny FacebookAI/roberta-base sentence-transformers/all-MiniLM-L6-v2'
)


@pytest.fixture(scope='module')
def peer():
  """Returns what transformers gives for an export, on the inputs that it is asked."""
  if 'TRANSFORMERS_PYTHON' not in os.environ:
    pytest.skip('`make test-peers` runs it')
  script = pathlib.Path(__file__).with_name('in_transformers.py')
  pipes = {'stdin': subprocess.PIPE, 'stdout': subprocess.PIPE, 'text': True}
  with subprocess.Popen([os.environ['TRANSFORMERS_PYTHON'], script], **pipes) as worker:

    def Ask(folder, **asked):
      line = json.dumps([str(folder), asked], default=np.ndarray.tolist)
      print(line, file=worker.stdin, flush=True)
      assert json.loads(worker.stdout.readline()) is None
      return np.load(f'{folder}.npz')

    yield Ask


def _CheckInPeer(peer, logdir, out):
  """Compares logits, the tokenizer's ids, and a greedy answer if the model gives one."""
  predictor, texts = runtime.Predictor(logdir), [*tiny_pretrained.TEXTS, 'Take  3']
  task = runtime.Session(logdir=logdir).task
  tokenizer, kind = task.input_generator.tokenizer, type(task).__name__
  ids = np.random.RandomState(1).randint(5, 30, [1, 11]).astype(np.int32)
  asked, answer = {'texts': texts, 'feeds': {'input_ids': ids}}, None
  framed = [[tokenizer.sos_id, *tokenizer.Encode(x), tokenizer.eos_id] for x in texts]
  if kind == 'SentenceEncoder':
    ours = [*map(json.loads, predictor.Predict(texts))]
    np.testing.assert_allclose(peer(out, **asked)['embedding'], ours, atol=1e-5)
    return
  if kind == 'WhisperModel':
    samples = tiny_pretrained.Chirp()[None]
    soundfile.write(clip := f'{out}.wav', samples[0], 16000, 'FLOAT')
    ours = predictor.Run('logits', 'score', samples=32768 * samples, ids=ids)
    asked['feeds'], framed = {'samples': samples, 'decoder_input_ids': ids}, None
    answer = predictor.Predict(clip)
  elif kind == 'TranslationModel':
    ours = predictor.Run('logits', 'score', source=ids, target=ids, lengths=[11])
    asked['feeds']['decoder_input_ids'] = np.c_[[tokenizer.sos_id], ids[:, :-1]]
    framed = [row[1:] for row in framed]
    answer = predictor.Predict(texts[1], max_length=20, source_prefix='')
  elif kind in ('Classifier', 'MaskedLanguageModel'):
    ours = predictor.Run('logits', ids=ids, paddings=0.0 * ids, type_ids=0 * ids)
  else:
    ours, framed = predictor.Run('logits', ids=ids), [row[1:-1] for row in framed]
    if 'source' not in tokenizer.params:
      framed = [[tokenizer.line_end_id, *row] for row in framed]
    if kind != 'LanguageModel':
      asked['messages'] = chats.QUESTION
      line = json.dumps(chats.QUESTION)
      answer = predictor.Predict(line, temperature=0, max_length=20)
  theirs = peer(out, **asked)
  print(f'{kind}: differs by {np.abs(theirs["logits"] - ours).max():.1e}')
  np.testing.assert_allclose(theirs['logits'], ours, rtol=0, atol=1e-3)
  assert framed is None or json.loads(str(theirs['ids'])) == framed
  if answer is not None:  # At Whisper's limit, lingo keeps a place for the end token.
    most = 28 if kind == 'WhisperModel' else None
    assert str(theirs['answer']).strip()[:most] == answer.strip()[:most]


@pytest.mark.parametrize('name', [*_TINY.split(), *_REAL.split()])
def test_transformers_loads_each_family(peer, name, tmp_path):
  source = name if '/' in name else tiny_pretrained.WriteRecorded(name, tmp_path / 'm')
  run = pretrained.MakeRun(source, tmp_path / 'run')
  _CheckInPeer(peer, run, pretrained.Export(run, tmp_path / 'out'))


@pytest.mark.parametrize('adapter', [False, True], ids=['merged', 'adapter'])
@pytest.mark.parametrize('key', ['chat', 'gpt2', 'classifier', 't5', 'whisper'])
def test_transformers_loads_lora(peer, key, adapter, tmp_path):
  run = families.Perturbed(tmp_path, key, 'LORA_RANK=2').logdir
  _CheckInPeer(peer, run, pretrained.Export(run, tmp_path / 'out', adapter=adapter))


@pytest.mark.parametrize(
  'changes, model_type',
  [
    ([], 'qwen3'),
    (['QK_NORM=False'], 'llama'),
    (['QK_NORM=False', 'WINDOW=4'], 'mistral'),
  ],
)
def test_transformers_loads_a_model_from_scratch(peer, changes, model_type, tmp_path):
  run = families.Perturbed(
    tmp_path, 'lm', 'NUM_KV_HEADS=1', *changes, model='lm.text.Modern'
  ).logdir
  out = pretrained.Export(run, tmp_path / 'out')
  assert json.loads((out / 'config.json').read_text())['model_type'] == model_type
  _CheckInPeer(peer, run, out)


@pytest.mark.slow
@pytest.mark.parametrize(
  'name', ['llama', 'mixtral', 'distilbert', 'flan-t5', 'whisper']
)
def test_a_published_model_comes_back_bit_for_bit(name, tmp_path, cli):
  source, out = tiny_pretrained.WriteRecorded(name, tmp_path / 'm'), tmp_path / 'out'
  status, _, err = cli(
    'export', f'--pretrained={source}', '--format=huggingface', f'--out={out}'
  )
  assert status == 0 and 'Read back' in err
  given, written = (
    safetensors.numpy.load_file(f'{folder}/model.safetensors')
    for folder in (source, out)
  )
  assert given.keys() == written.keys()
  for key, x in given.items():
    np.testing.assert_array_equal(written[key], x, strict=True)


def test_a_model_that_fits_no_family_is_told_the_field(tmp_path):
  field = (
    'task.stack.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl.atten_logit_cap'
  )
  run = families.Perturbed(
    tmp_path, 'lm', f'{field}=30.0', model='lm.text.Modern'
  ).logdir
  with pytest.raises(
    errors.ConfigError, match=r'qwen3.*atten_logit_cap is 30.0, not 0'
  ):
    pretrained.Export(run, tmp_path / 'out')
  assert not (tmp_path / 'out').exists()


@pytest.mark.slow
def test_an_export_that_reads_back_otherwise_is_not_published(tmp_path, monkeypatch):
  run, write = families.Perturbed(tmp_path, 'chat').logdir, mapping.Tensors

  def Faulty(*args):
    return ((name, x.T if 'o_proj' in name else x) for name, x in write(*args))

  def Reversed(*args):
    return ((name, x[::-1] if 'q_proj' in name else x) for name, x in write(*args))

  for fault, message in (Faulty, 'does not fit'), (Reversed, 'outputs differ'):
    monkeypatch.setattr(mapping, 'Tensors', fault)
    with pytest.raises((errors.DataError, errors.RunError), match=message):
      pretrained.Export(run, tmp_path / 'out')
    assert not list(tmp_path.glob('*out*'))


@pytest.mark.slow
def test_lora_is_merged_or_an_adapter(tmp_path):
  session, out = families.Perturbed(tmp_path, 'chat', 'LORA_RANK=2'), tmp_path / 'out'
  pretrained.Export(session.logdir, out, adapter=True)
  adapter = safetensors.numpy.load_file(out / 'adapter_model.safetensors')
  assert len(adapter) == 8 and not (out / 'model.safetensors').exists()
  with pytest.raises(errors.DataError, match='is a PEFT adapter'):
    pretrained.TaskParams(str(out))
  pretrained.Export(session.logdir, out)
  merged = runtime.Predictor(pretrained.MakeRun(str(out), tmp_path / 'merged'))
  options = {'temperature': 0, 'max_length': 8}
  assert merged.Predict('red', **options) == session.Predict('red', **options)
  with pytest.raises(errors.ConfigError, match='exists and is not an export'):
    pretrained.Export(session.logdir, tmp_path / 'model')
