"""What each route does."""

import base64
import dataclasses
import functools
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import numpy as np
import prometheus_client as prometheus
import tensorflow as tf
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from lingo import errors
from lingo.decoding import rows
from lingo.model import inference
from lingo.runtime.serving.server import gate, protocol, replies, worker
from lingo.runtime.serving.server.protocol import Refusal

_USUAL_CONTEXT = 1024  # Of a model that has no limit of its own.
_MOST_CHARACTERS = 64  # For each token that is allowed. More is refused unread.
_SAMPLING = 'temperature top_k repetition_penalty presence_penalty frequency_penalty'


@dataclasses.dataclass
class Service:
  """The routes of one model.

  Attributes:
    served: The weights for new requests.
    is_strict: Whether a request for another `model` than `name` is refused.
  """

  served: worker.Served
  name: str
  is_strict: bool
  limits: gate.Limits

  def __post_init__(self) -> None:
    self._metrics, self._created = gate.Metrics(), int(time.time())
    self.worker = worker.Worker(self._metrics.generated_tokens.inc)
    self._metrics.rows.set_function(lambda: self.worker.num_rows)
    self._metrics.step.set_function(lambda: self.served.step)

  def App(self, key: str | None) -> gate.Gate:
    gets = {
      '/health': self._Health,
      '/metrics': self._Metrics,
      '/v1/models': self._Models,
      '/v1/models/{name:path}': self._Models,
    }
    posts: dict[str, Any] = {
      '/v1/chat/completions': functools.partial(self._Generate, protocol.Chat),
      '/v1/completions': functools.partial(self._Generate, protocol.Completion),
      '/v1/embeddings': self._Embed,
      '/v1/audio/transcriptions': self._Transcribe,
      '/v1/predict': self._Predict,
    }
    routes = [Route(k, x) for k, x in gets.items()]
    routes += [Route(k, x, methods=['POST']) for k, x in posts.items()]
    handlers = dict.fromkeys([Exception, HTTPException], _Refuse)
    app = Starlette(routes=routes, exception_handlers=handlers)
    return gate.Gate(app, self.limits, key, self._metrics)

  async def _Health(self, request: Request) -> Response:
    is_well = self.worker.thread.is_alive()
    about = {'status': 'ok' if is_well else 'failed', 'step': self.served.step}
    return JSONResponse(about, 200 if is_well else 503)

  async def _Metrics(self, request: Request) -> Response:
    text = prometheus.generate_latest(self._metrics.registry)
    return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

  async def _Models(self, request: Request) -> Response:
    model = {
      'id': self.name,
      'object': 'model',
      'created': self._created,
      'owned_by': 'lingo',
    }
    if 'name' not in request.path_params:
      return JSONResponse({'object': 'list', 'data': [model]})
    self._CheckName(request.path_params['name'], True)
    return JSONResponse(model)

  def _CheckName(self, name: str, is_strict: bool) -> None:
    if is_strict and name not in ('', self.name):
      raise Refusal(
        f'The only model is {self.name!r}.', 404, 'model', 'model_not_found'
      )

  async def _Read(
    self, request: Request, kind: Any
  ) -> tuple[Any, list[inference.Upload]]:
    """Returns the fields of JSON or of a form, and the form's files."""
    given: Any = await request.body()
    uploads = []
    if request.headers.get('content-type', '').startswith('multipart/form-data'):
      async with request.form(max_files=protocol.MOST_CHOICES) as form:
        given = {k: x for k, x in form.items() if isinstance(x, str)}
        for file in (x for x in form.getlist('file') if not isinstance(x, str)):
          uploads.append(inference.Upload((file.filename or '').strip() or 'The file'))
          uploads[-1].content = await file.read()
    body = protocol.Parse(kind, given)
    self._CheckName(body.model, self.is_strict)
    return body, uploads

  def _Hold(self, request: Request) -> worker.Served:
    served = self.served

    def Release() -> None:
      served.users -= 1

    served.users += 1
    request.scope['cleanup'].callback(Release)
    return served

  def _Submit(self, request: Request, job: Any) -> Any:
    request.scope['cleanup'].callback(job.Cancel)
    self.worker.Submit(job)
    return job

  def _Encoded(
    self, given: Any, encode: Callable[[Any], list[int]], room: int
  ) -> list[int]:
    most = min(room, self.limits.max_prompt_tokens or room)
    is_near = len(given if isinstance(given, str) else json.dumps(given)) <= (
      _MOST_CHARACTERS * max(most, _USUAL_CONTEXT)
    )
    if not is_near or len(ids := encode(given)) > most:
      raise Refusal(
        f'An input is over {most:,} tokens.', code='context_length_exceeded'
      )
    self._metrics.prompt_tokens.inc(len(ids))
    return ids

  def _CheckOutput(self, length: int | None, param: str) -> None:
    if (length or 0) > (most := self.limits.max_output_tokens):
      raise Refusal(f'{param} is over the limit of {most:,}.', param=param)

  async def _Generate(self, kind: Any, request: Request) -> Response:
    (body, _), served = await self._Read(request, kind), self._Hold(request)
    is_chat = kind is protocol.Chat
    if not hasattr(served.frontend, 'NewReply' if is_chat else 'NewRow'):
      use = '/v1/completions' if served.batch else '/v1/predict'
      raise Refusal(f'This is no {"chat" if is_chat else "language"} model. Use {use}.')
    started = await run_in_threadpool(self._Rows, served, body, is_chat)
    job = self._Submit(request, worker.Generation(served, started))
    reply = replies.Chat if is_chat else replies.Completion
    return await reply(job, body, self.name).Respond()

  def _Rows(self, served: worker.Served, body: Any, is_chat: bool) -> list[rows.Row]:
    frontend, context = served.frontend, served.frontend.params.context
    if is_chat:
      given, wanted = [body.messages], body.max_completion_tokens or body.max_tokens
      rivals = body.top_logprobs if body.logprobs or body.top_logprobs else None
    else:
      is_one = (
        not body.prompt or isinstance(body.prompt, str) or type(body.prompt[0]) is int
      )
      given, wanted = [body.prompt] if is_one else body.prompt, body.max_tokens
      rivals = body.logprobs
    self._CheckOutput(wanted, 'max_tokens')
    if len(given) * body.n > protocol.MOST_CHOICES:
      raise Refusal(
        f'A request has at most {protocol.MOST_CHOICES} choices.', param='n'
      )
    started = []
    for prompt in given:
      ids = self._Encoded(
        prompt, functools.partial(_Prompt, frontend, is_chat), context - 1
      )
      if len(ids) + (wanted or 1) > context:
        raise Refusal(
          f'{len(ids):,} tokens of prompt and {wanted:,} of max_tokens exceed the context, '
          f'{context:,}.',
          code='context_length_exceeded',
        )
      settings = rows.Settings(
        wanted or min(self.limits.max_output_tokens, context - len(ids)),
        **{name: getattr(body, name) for name in _SAMPLING.split()},
        top_p=max(body.top_p, 1e-9),
        seed=secrets.randbits(63) if body.seed is None else body.seed,
        stop=[*filter(None, [body.stop] if isinstance(body.stop, str) else body.stop)],
        log_probs=rivals,
      )
      new = frontend.NewReply if is_chat else frontend.NewRow
      started += [new(ids, settings, i, body.stream) for i in range(body.n)]
    served.batch.Check(started[0])
    return started

  def _Sizes(self, frontend: Any, texts: list[str]) -> list[int]:
    """Refuses what the model would cut. It may put a token at either end."""
    if frontend.tokenizer is None:
      return []
    room = getattr(frontend.params, 'context', _USUAL_CONTEXT + 2) - 2
    return [len(self._Encoded(x, frontend.tokenizer.Encode, room)) for x in texts]

  async def _Ask(
    self, request: Request, kind: str, inputs: list[Any], options: dict[str, Any]
  ) -> tuple[list[Any], int]:
    """Returns what a frontend's method `kind` gives for each input, and their tokens."""
    served, limits = self._Hold(request), self.limits
    options = {**served.options, **options}
    frontend, _ = await run_in_threadpool(served.predictor._Open, options)
    texts = [x for x in inputs if not isinstance(x, inference.Upload)]
    if len(texts) < len(inputs) and not frontend.READS_FILES:
      raise Refusal('This model reads text. Give it as `input`.', param='file')
    if kind == 'Predict' and hasattr(frontend, 'NewRow'):
      raise Refusal(
        'This task is a language model. Serve it with --task.', param='task'
      )
    sizes = await run_in_threadpool(self._Sizes, frontend, texts)
    options['batch_size'] = min(frontend.params.batch_size, limits.max_batch)
    longest = getattr(frontend, 'LongestResult', lambda _: 0)(max(sizes, default=0))
    if longest > limits.max_output_tokens:
      options['max_length'] = limits.max_output_tokens
    frontend, run = await run_in_threadpool(served.predictor._Open, options)
    answer = functools.partial(
      frontend.ByWindow, getattr(frontend, f'{kind}Window'), run
    )
    results = []
    for i in range(0, len(inputs), limits.max_batch):  # Others get their turns between.
      job = worker.Call(
        served, (kind, repr(options)), answer, inputs[i : i + limits.max_batch]
      )
      results += await self._Submit(request, job).Receive()
    return results, sum(sizes)

  async def _Embed(self, request: Request) -> Response:
    body, _ = await self._Read(request, protocol.Embedding)
    texts = [body.input] if isinstance(body.input, str) else body.input
    vectors, count = await self._Ask(request, 'Embed', texts, {})
    if body.dimensions not in (None, len(vectors[0])):
      raise Refusal(
        f'The vectors have {len(vectors[0])} dimensions.', param='dimensions'
      )

    def Shown(x: np.ndarray) -> Any:
      is_plain = body.encoding_format == 'float'
      return (
        x.tolist() if is_plain else base64.b64encode(x.astype('<f4').tobytes()).decode()
      )

    data = [
      {'object': 'embedding', 'index': i, 'embedding': Shown(x)}
      for i, x in enumerate(vectors)
    ]
    usage = {'prompt_tokens': count, 'total_tokens': count}
    return JSONResponse(
      {'object': 'list', 'data': data, 'model': self.name, 'usage': usage}
    )

  async def _Transcribe(self, request: Request) -> Response:
    body, uploads = await self._Read(request, protocol.Transcription)
    if 'features' not in getattr(self.served.frontend, 'params', ()):
      raise Refusal('This is no speech model.')
    if len(uploads) != 1:
      raise Refusal('Upload one `file`.', param='file')
    options = {'language': body.language} if body.language else {}
    (text,), _ = await self._Ask(request, 'Predict', uploads, options)

    async def Parts() -> AsyncIterator[Any]:
      yield {'type': 'transcript.text.delta', 'delta': text}
      yield {'type': 'transcript.text.done', 'text': text}

    if body.stream:
      return replies.Events(Parts())
    is_json = body.response_format == 'json'
    return JSONResponse({'text': text}) if is_json else PlainTextResponse(text + '\n')

  async def _Predict(self, request: Request) -> Response:
    (body, uploads), served = (
      await self._Read(request, protocol.Prediction),
      self._Hold(request),
    )
    options = body.model_dump(exclude_none=True, exclude={'model', 'user', 'input'})
    if served.takes_feeds:
      if body.input or options.keys() - {'subgraph'} != {'feeds'}:
        raise Refusal(
          'This model has no text interface. Give only `feeds`.', param='feeds'
        )
      run = functools.partial(_Fetch, served.predictor, body.subgraph)
      job = self._Submit(request, worker.Call(served, object(), run, [body.feeds]))
      return JSONResponse({'model': self.name, 'fetches': (await job.Receive())[0]})
    if served.batch:
      raise Refusal('This is a language model. Use /v1/completions.')
    if (body.input is None) == (not uploads):
      raise Refusal('Give `input`, or else upload a `file`.', param='input')
    self._CheckOutput(body.max_length, 'max_length')
    inputs: Any = uploads or (
      [body.input] if isinstance(body.input, str) else body.input
    )
    found, _ = await self._Ask(
      request, 'Search' if body.n_best else 'Predict', inputs, options
    )
    if body.n_best:
      found = [[x._asdict() for x in best] for best in found]
    is_one = isinstance(body.input, str) or len(uploads) == 1
    return JSONResponse({'model': self.name, 'output': found[0] if is_one else found})


def _Prompt(frontend: Any, is_chat: bool, given: Any) -> list[int]:
  if is_chat:
    roles = [
      x | {'role': 'system'} if x.get('role') == 'developer' else x for x in given
    ]
    return frontend.ChatPrompt(roles, 'messages')
  if isinstance(given, str):
    return frontend.Prompt(given)
  if not (given and all(0 <= i < frontend.tokenizer.vocab_size for i in given)):
    raise Refusal('A prompt of ids needs some, all in the vocabulary.', param='prompt')
  return given


def _Fetch(predictor: Any, subgraph: str | None, requests: list[Any]) -> list[Any]:
  try:
    fetches = predictor._Call(subgraph, **requests[0])
  except (ValueError, TypeError, tf.errors.InvalidArgumentError) as e:
    raise errors.DataError(f'The model refuses these feeds: {e}'[:300]) from None
  texts = np.vectorize(tf.compat.as_text, [object])
  arrays = {k: np.asarray(x) for k, x in fetches.items()}
  return [
    {k: (texts(x) if x.dtype.kind in 'OS' else x).tolist() for k, x in arrays.items()}
  ]


async def _Refuse(request: Request, e: Exception) -> Response:
  if isinstance(e, HTTPException):
    e = Refusal(f'{request.method} {request.url.path[:100]}: {e.detail}', e.status_code)
  return gate.AsRefusal(e).Response()
