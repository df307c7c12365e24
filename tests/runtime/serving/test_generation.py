"""Generation, scores and vectors, against whole passes of the same model."""

import dataclasses
import io
import json

import numpy as np
import pytest
import tensorflow as tf

import families
import lingo
from lingo import errors, layers, model
from lingo.decoding import cache
from lingo.tasks import lm

_LINES = ['the cat', 'a', 'the dog saw the cat and the cat saw', '']
_ATTENTION = 'task.stack.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl'


class OneStep(layers.MultiHeadedAttention):
  def ExtendStep(self, theta, query_vec, *args):
    assert query_vec.shape[1] == 1 and args[-1].shape == []
    return super().ExtendStep(theta, query_vec, *args)


class OwnWays(lm.LanguageModel):
  def ComputePredictions(self, theta, batch):
    return lingo.NestedMap(x=super().ComputePredictions(theta, batch))

  def Logits(self, theta, ids):
    x = self.ComputePredictions(theta, lingo.NestedMap(ids=ids)).x
    return self.softmax.Logits(theta.softmax, x)

  def Inference(self):
    found = super().Inference()
    feeds = found['generate'].feeds
    return found | {
      'generate': model.Subgraph(lambda _, ids, **__: {'ids': 0 * ids + 9}, feeds)
    }


@pytest.fixture(scope='module')
def gpt2(tmp_path_factory):
  return lingo.Predictor(
    families.Perturbed(tmp_path_factory.mktemp('lm'), 'gpt2').logdir
  )


@pytest.fixture(scope='module')
def chat(tmp_path_factory):
  return families.Perturbed(tmp_path_factory.mktemp('chat'), 'chat').logdir


def _LogProbs(predictor, ids):
  return tf.nn.log_softmax(predictor.Run('logits', ids=[ids])[0]).numpy()


@pytest.mark.parametrize(
  'attention',
  [
    'MultiHeadedAttention',
    pytest.param('ConvolvedAttention', marks=pytest.mark.slow),
    pytest.param(f'{__name__}.OneStep', marks=pytest.mark.slow),
  ],
)
def test_rows_give_what_the_whole_graph_does_in_any_batch(tmp_path, attention):
  predictor = lingo.Predictor(
    families.Perturbed(tmp_path, 'lm', f'{_ATTENTION}={attention}').logdir, xla=False
  )
  assert ('extend' in predictor.subgraphs) == ('OneStep' not in attention)
  options = {'max_length': 15, 'temperature': 0.9, 'top_p': 0.95}  # Beyond the context.
  frontend, run = predictor._Open(options)
  wanted = list(frontend.Predict(run.__call__, _LINES))
  assert len(set(wanted)) == len(_LINES)
  for size in 1, 3:
    assert predictor.Predict(_LINES, batch_size=size, **options) == wanted


def test_rows_join_and_leave_a_running_batch(gpt2):
  frontend, run = gpt2._Open({'stop_at_end': False})

  def Rows():
    return [
      frontend.NewRow(
        frontend.Prompt(x), dataclasses.replace(frontend.settings, max_length=n), 0
      )
      for x, n in zip(_LINES, (40, 3, 9, 20), strict=True)
    ]

  def Finished(started, most_rows):
    batch = frontend.NewBatch(dataclasses.replace(run, xla=False), most_rows)
    for row in started:
      batch.Add(row)
      batch.Step()
      batch.Step()
    while batch.is_busy:
      batch.Step()
    return [row.ids for row in started]

  assert Finished(Rows(), 3) == Finished(Rows(), 1)


def test_tokens_stream_with_their_log_probabilities_from_a_compiled_step(gpt2):
  options = {'max_length': 6, 'stop_at_end': False, 'seed': 3}
  tokens = list(gpt2.Generate('the', log_probs=2, **options))
  assert ''.join(x.text for x in tokens) == gpt2.Predict('the', **options)
  assert [x.finish_reason for x in tokens] == [''] * 5 + ['length']
  assert 'compiled' in vars(gpt2._Signature('extend').stepper)
  ids = gpt2._Open({})[0].Prompt('the') + [x.id for x in tokens]
  for token, wanted in zip(tokens, _LogProbs(gpt2, ids[:-1])[-6:], strict=True):
    assert token.log_prob == pytest.approx(wanted[token.id], abs=1e-4)
    assert [i for i, _ in token.rivals] == list(np.argsort(-wanted)[:2])
  whole = gpt2.Predict('the', **options)
  assert (
    gpt2.Predict('the', stop=whole[3:5], **options) == whole[: whole.index(whole[3:5])]
  )


def test_a_compiled_step_writes_its_cache_in_place(gpt2):
  held = cache.Cache(gpt2._Signature('extend').stepper, 2, 16)

  def Addresses():
    return [np.from_dlpack(v.value()).ctypes.data for v in held._variables]

  held.Step(True, ids=[[1], [2]], starts=[0, 0], lengths=[1, 1])
  before = Addresses()
  held.Step(True, ids=[[1], [2]], starts=[1, 1], lengths=[1, 1])
  assert Addresses() == before


def test_it_ends_at_the_end_token_and_does_not_print_it(tmp_path):
  session = families.Perturbed(tmp_path, 'gpt2', 'LORA_RANK=0')
  task, end = session.task, session.task.input_generator.tokenizer.eos_id
  table = task.emb.vars.wm
  task.stack.final_ln.vars.bias.assign(100 * table[end])
  table[end].assign(10 * table[end])
  assert session.Predict('the', temperature=0) == ''
  assert session.Predict('the', max_length=1, stop_at_end=False) == '<|endoftext|>'


def test_scores_add_up_the_log_probabilities(gpt2, cli, tmp_path):
  ids = gpt2._Open({})[0].Prompt('the cat')
  each = _LogProbs(gpt2, ids[:-1])[range(len(ids) - 1), ids[1:]]
  whole, pair, blank = gpt2.Score(['the cat', ('the', ' cat'), ''])
  assert (whole.log_prob, whole.tokens) == (pytest.approx(each.sum(), 1e-5), len(each))
  assert 0 < pair.tokens < whole.tokens and blank == (0, 0, True)
  assert pair.log_prob == pytest.approx(each[-pair.tokens :].sum(), 1e-5)
  long = 'the cat ' * 40
  assert gpt2.Score(long).tokens == len(gpt2.tokenizer.Encode(long))
  with pytest.raises(errors.DataError, match='one tab'):
    gpt2.Score('a\tb\tc')
  (tmp_path / 'in.txt').write_bytes('the\t cat\r\n'.encode('utf-16'))
  out = cli(
    'score', f'--logdir={gpt2._run.directory.path}', f'--input={tmp_path}/in.txt'
  )[1]
  assert float(out) == pytest.approx(pair.log_prob, abs=1e-3)


@pytest.mark.slow
def test_a_translator_scores_what_it_finds_and_lists_records(tmp_path):
  predictor = lingo.Predictor(families.Perturbed(tmp_path, 'mt').logdir)
  options = {'max_length': 3, 'alpha': 0}
  best = predictor.NBest('red cat', 3, **options)
  shown = '\t'.join(f'{x.score:.4f}\t{x.text}' for x in best)
  assert len(best) == 3 and predictor.Predict('red cat', n_best=3, **options) == shown
  assert predictor.NBest(['', 'red cat'], 3, **options) == [[], best]
  (empty,) = [
    x
    for x in predictor.NBest('red cat', 40, beam_size=40, max_length=1, alpha=0)
    if not x.text
  ][:1]
  assert predictor.Score([('red cat', '')])[0][:2] == (
    pytest.approx(empty.score, 1e-4),
    1,
  )
  with pytest.raises(errors.DataError, match='two texts'):
    predictor.Score('red cat')


@pytest.mark.slow
@pytest.mark.parametrize('key', ['lm', 'mt', 'classifier', 'masked', 'tagging'])
def test_a_vector_does_not_depend_on_its_batch(tmp_path, cli, key):
  logdir = families.Perturbed(tmp_path, key).logdir
  out = cli('embed', f'--logdir={logdir}', '--batch_size=1', 'a', 'the red cat')[1]
  found = lingo.Predictor(logdir).Embed(['a', 'the red cat'])
  np.testing.assert_allclose(found, [*map(json.loads, out.splitlines())], atol=1e-5)
  assert np.abs(found[0] - found[1]).max() > 1e-3


@pytest.mark.slow
def test_a_chat_remembers_its_turns_and_scores_replies(chat, cli, monkeypatch):
  monkeypatch.setattr('sys.stdin', io.StringIO('red\n\nblue\n/new\nblue\n'))
  out = cli('chat', f'--logdir={chat}', '--temperature=0', '--max_length=3')[1]
  predictor, said = lingo.Predictor(chat, xla=False), []

  def Reply(*turns):
    roles = 'user', 'assistant', 'user'
    messages = [{'role': r, 'content': x} for r, x in zip(roles, turns, strict=False)]
    said.append(predictor.Predict(json.dumps(messages), temperature=0, max_length=3))
    return said[-1]

  Reply('red', Reply('red'), 'blue')
  Reply('blue')
  assert out == ''.join(f'{text}\n' for text in said)
  assert predictor.Score([('red', 'rot')])[0].tokens == len('rot') + 1


def test_what_a_model_cannot_do_is_named(gpt2):
  with pytest.raises(errors.ConfigError, match='Only translators'):
    gpt2.NBest('a', 2)
  with pytest.raises(errors.ConfigError, match='repetition_penalty must be above 0'):
    gpt2.Predict('a', repetition_penalty=0)
  with pytest.raises(errors.ConfigError, match='stop must hold texts'):
    gpt2.Predict('a', stop='')


@pytest.mark.slow
def test_a_subclass_keeps_its_own_subgraphs(tmp_path):
  session = families.Perturbed(tmp_path, 'lm', f'task.cls={__name__}.OwnWays')
  predictor = lingo.Predictor(session.Export(tmp_path / 'export'))
  assert predictor.subgraphs == ['default', 'generate']
  assert [x.id for x in predictor.Generate('the', max_length=3)] == [9] * 3


@pytest.mark.slow
def test_the_command_streams_what_it_would_print(gpt2, cli):
  command = (
    'predict',
    f'--logdir={gpt2._run.directory.path}',
    '--max_length=9',
    'the',
    'the',
  )
  out = cli(*command)[1]
  assert len(set(out.split('\n'))) == 3 and cli(*command, '--stream')[1] == out
  tokens = [
    *map(json.loads, cli(*command, '--log_probs', '--stop=\\n')[1].splitlines())
  ]
  assert all(x['log_prob'] < 0 and '\n' not in x['text'] for x in tokens)
