"""`lingo serve` as a process on loopback, asked by OpenAI's own client."""

import concurrent.futures
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request

import numpy as np
import openai
import pytest

import families
import lingo
import toys

pytestmark = pytest.mark.slow
_KEY = 'made-up'
_HI = [{'role': 'user', 'content': 'Hi'}]
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
  def __init__(self, process):
    self.process = process
    line = next(x for x in process.stderr if x.startswith(('Serving', 'Error')))
    self.port = int(re.search(r'http://127\.0\.0\.1:(\d+)$', line)[1])
    self.url = f'http://127.0.0.1:{self.port}'
    http = openai.DefaultHttpxClient(trust_env=False)
    self.client = openai.OpenAI(
      base_url=f'{self.url}/v1',
      api_key=_KEY,
      max_retries=0,
      timeout=120,
      http_client=http,
    )

  def Ask(self, path, body=None, **headers):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    headers = {'Authorization': f'Bearer {_KEY}'} | headers
    try:
      reply = _HTTP.open(urllib.request.Request(self.url + path, data, headers))
    except urllib.error.HTTPError as e:
      reply = e
    text = reply.read().decode()
    return reply.status, text if path == '/metrics' else json.loads(text)

  def Metric(self, name):
    return float(re.search(rf'^{name} (.*)', self.Ask('/metrics')[1], re.M)[1])

  def Await(self, name, value):
    deadline = time.monotonic() + 120
    while self.Metric(name) != value:
      assert time.monotonic() < deadline
      time.sleep(0.02)

  def Complete(self, prompt, **options):
    return self.client.completions.create(model='any', prompt=prompt, **options)


@contextlib.contextmanager
def Serving(logdir, *flags):
  command = [
    sys.executable,
    '-m',
    'lingo',
    'serve',
    f'--logdir={logdir}',
    '--port=0',
    *flags,
  ]
  environment = os.environ | {'LINGO_API_KEY': _KEY}
  with subprocess.Popen(
    command, stderr=subprocess.PIPE, text=True, env=environment
  ) as process:
    try:
      yield Server(process)
      process.terminate()
      assert 'Traceback' not in process.stderr.read() and process.wait() == 0
    finally:
      process.kill()


def test_a_chat_model_follows_the_protocol(tmp_path):
  export = families.Perturbed(tmp_path, 'chat').Export(tmp_path / 'export')
  predictor = lingo.Predictor(export, xla=False)
  with Serving(export, '--max_body_bytes=2000', '--max_output_tokens=20') as server:
    client = server.client

    def Chat(**options):
      given = {'model': 'export', 'messages': _HI, 'max_tokens': 9, 'seed': 1} | options
      return client.chat.completions.create(**given)

    assert [x.id for x in client.models.list()] == ['export']
    tokens = list(predictor.Generate('Hi', 2, max_length=9, seed=1, temperature=1))
    whole = Chat(logprobs=True, top_logprobs=2)
    (choice,) = whole.choices
    text = choice.message.content
    assert (text, choice.finish_reason) == (''.join(x.text for x in tokens), 'length')
    found = [x.logprob for x in choice.logprobs.content]
    assert found == pytest.approx([x.log_prob for x in tokens], abs=1e-4)
    assert len(choice.logprobs.content[0].top_logprobs) == 2
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (10, 9)

    first, *parts, last = Chat(stream=True, stream_options={'include_usage': True})
    assert first.choices[0].delta.role == 'assistant' and last.usage == whole.usage
    assert ''.join(x.choices[0].delta.content for x in parts) == text
    assert [x.choices[0].finish_reason for x in parts[-2:]] == [None, 'length']
    stop = next(c for c in text[1:] if c.isascii() and c != text[0])
    (cut,) = Chat(stop=stop).choices
    assert (cut.message.content, cut.finish_reason) == (
      text[: text.index(stop)],
      'stop',
    )
    assert len({x.message.content for x in Chat(n=3).choices}) == 3

    plain = server.Complete(['ab', 'c'], temperature=0, max_tokens=4, logprobs=1)
    assert [len(x.logprobs.tokens) for x in plain.choices] == [4, 4]
    ids = server.Complete(predictor.tokenizer.Encode('ab'), temperature=0, max_tokens=4)
    assert ids.choices[0].text == plain.choices[0].text
    vectors = client.embeddings.create(model='x', input=['a', 'bc'])
    wanted = predictor.Embed(['a', 'bc'])
    np.testing.assert_allclose([x.embedding for x in vectors.data], wanted, atol=1e-5)
    assert vectors.usage.prompt_tokens == 3

    for options, error in [
      ({'max_tokens': 21}, 'over the limit of 20'),
      (
        {'messages': [{'role': 'user', 'content': 'x' * 1500}]},
        'An input is over',
      ),
      ({'messages': [{'role': 'king', 'content': 'x'}]}, 'king'),
      ({'temperature': 3}, 'temperature'),
      ({'response_format': {'type': 'json_object'}}, 'response_format'),
      ({'extra_body': {'colour': 1}}, 'colour: Is not supported'),
    ]:
      with pytest.raises(openai.BadRequestError, match=error):
        Chat(**options)
    with pytest.raises(openai.AuthenticationError):
      client.with_options(api_key='other').models.list()
    with pytest.raises(openai.NotFoundError):
      client.models.retrieve('other')
    assert server.Ask('/health', Authorization='') == (200, {'status': 'ok', 'step': 0})
    assert server.Ask('/v1/completions', b' ' * 2001)[0] == 413
    assert server.Ask('/v1/completions', {'prompt': [10**6]})[0] == 400
    assert [server.Ask(x)[0] for x in ('/v1/completions', '/v2')] == [405, 404]


def test_load_disconnection_new_checkpoints_and_sigterm_lose_nothing(tmp_path):
  session = families.Perturbed(tmp_path, 'lm', 'task.max_length=2048')
  prompts = [f'{"the " * (i % 5)}{"cat dog saw a"[i:]}' for i in range(12)]
  options = {'max_length': 12, 'temperature': 1, 'seed': 5}

  def Answers():
    return {x: session.Predict(x, **options) for x in prompts}

  answers, seen = {'step-0': Answers()}, []
  with (
    Serving(session.logdir, '--follow', '--max_batch=4', '--max_queue=10') as server,
    concurrent.futures.ThreadPoolExecutor(len(prompts)) as pool,
  ):

    def Client(prompt):
      for turn in range(10**6):
        bad = [b'{', b'[]', b'\xff', b'{"prompt": 1}', b'{"prompt": "\\ud800"}'][
          turn % 5
        ]
        assert server.Ask('/v1/completions', bad)[0] == 400
        reply = server.Complete(prompt, max_tokens=12, seed=5)
        seen.append((reply.system_fingerprint, prompt, reply.choices[0].text))
        if reply.system_fingerprint != 'step-0':
          return
        time.sleep(0.3)

    clients = [pool.submit(Client, x) for x in prompts]
    session.Train(9)
    for client in clients:
      client.result(300)
    answers['step-9'] = Answers()
    assert answers['step-0'] != answers['step-9']
    assert {step for step, *_ in seen} == set(answers)
    assert all(answers[step][prompt] == text for step, prompt, text in seen)

    for step in 12, 15:  # The second of these reuses the variables of step 9.
      session.Train(step)
      server.Await('lingo_checkpoint_step', step)
      wanted = next(
        lingo.Predictor(session.logdir, xla=False).Generate('a', 0, temperature=0)
      )
      (found,) = server.Complete('a', max_tokens=1, temperature=0, logprobs=0).choices
      assert found.logprobs.token_logprobs == pytest.approx([wanted.log_prob], abs=1e-5)
    assert server.Ask('/v1/predict', {'input': 'a'})[0] == 400

    before, sockets = server.Metric('lingo_generated_tokens_total'), []
    for i in range(14):
      body = json.dumps(
        {'prompt': 'a', 'max_tokens': 2000, 'n': 16, 'stream': i % 2 == 0}
      )
      head = f'Host: x\r\nAuthorization: Bearer {_KEY}\r\nContent-Length: {len(body)}'
      sockets.append(socket.create_connection(('127.0.0.1', server.port)))
      sockets[-1].sendall(
        f'POST /v1/completions HTTP/1.1\r\n{head}\r\n\r\n{body}'.encode()
      )
    server.Await('lingo_requests_in_flight', 14)
    with pytest.raises(openai.RateLimitError):
      server.Complete('a')
    for each in sockets:
      each.close()
    server.Await('lingo_requests_in_flight', 0)
    server.Await('lingo_rows', 0)
    assert server.Metric('lingo_generated_tokens_total') - before < 16 * 2000

    parts = server.Complete('a', max_tokens=500, stream=True)
    next(parts)
    server.process.terminate()
    assert [*parts][-1].choices[0].finish_reason == 'length'
    assert server.process.wait() == 0


def test_speech_is_uploaded_and_never_read_from_a_path(tmp_path):
  session, clip = families.Perturbed(tmp_path, 'whisper'), tmp_path / 'ab.wav'
  with Serving(session.logdir, '--name=ear') as server:

    def Hear(file=clip, **options):
      return server.client.audio.transcriptions.create(
        file=file, **{'model': 'ear'} | options
      )

    wanted = session.Predict(str(clip), language='de')
    assert Hear(language='de').text == wanted != ''
    assert Hear(language='de', response_format='text') == wanted + '\n'
    assert [*Hear(language='de', stream=True)][-1].text == wanted
    with pytest.raises(openai.BadRequestError, match=r'x\.wav'):
      Hear(('x.wav', b'no sound'))
    with pytest.raises(openai.NotFoundError, match='ear'):
      Hear(model='whisper-1')
    status, body = server.Ask('/v1/predict', {'input': str(clip)})
    assert status == 400 and 'Upload' in body['error']['message']


def test_other_tasks_answer_at_predict_and_a_bad_request_fails_alone(tmp_path):
  session = families.Perturbed(tmp_path, 'mt')
  lines = ['red', 'cat runs', 'blue dog runs', 'dog'] * 4
  wanted = session.Predict(lines, max_length=4)
  with (
    Serving(session.logdir, '--max_batch=5', '--max_output_tokens=4') as server,
    concurrent.futures.ThreadPoolExecutor(8) as pool,
  ):

    def Predict(given, **options):
      return server.Ask('/v1/predict', {'input': given} | options)

    found = [*pool.map(Predict, [*lines, 'red ' * 2000, lines])]
    assert (
      [body['output'] for _, body in found[:-2]] == wanted == found[-1][1]['output']
    )
    assert found[-2][0] == 400
    assert [[*x] for x in Predict('red', n_best=2)[1]['output']] == [
      ['text', 'score']
    ] * 2
    assert Predict('red', language='de')[0] == Predict('red', beam_size=999)[0] == 400
    with pytest.raises(openai.BadRequestError, match='/v1/predict'):
      server.Complete('red')


def test_a_task_without_text_takes_feeds(tmp_path):
  predictor = lingo.Predictor(toys.Trained(tmp_path / 'run').logdir)
  ((name, shape),) = predictor.feed_shapes.items()
  feeds, (key, *_) = {name: np.ones([2, *shape[1:]]).tolist()}, predictor.fetch_keys
  with Serving(tmp_path / 'run') as server:
    found = server.Ask('/v1/predict', {'feeds': feeds})[1]['fetches']
    np.testing.assert_allclose(found[key], predictor.Run(key, **feeds), 1e-5)
    for bad in {name: [[1], [1, 2]]}, {name: 'x'}, {}:
      assert server.Ask('/v1/predict', {'feeds': bad})[0] == 400
