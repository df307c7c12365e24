"""Tokens as OpenAI's completions and chat completions spell them."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from starlette.responses import JSONResponse, Response, StreamingResponse

from lingo.decoding import Token
from lingo.runtime.serving.server import gate, protocol, worker


def Events(payloads: AsyncIterator[Any]) -> Response:
  async def Lines() -> AsyncIterator[str]:
    try:
      async for payload in payloads:
        yield f'data: {json.dumps(payload)}\n\n'
      yield 'data: [DONE]\n\n'
    except Exception as e:  # The status has been sent.
      yield f'data: {json.dumps(gate.AsRefusal(e).body)}\n\n'

  return StreamingResponse(
    Lines(), media_type='text/event-stream', headers={'Cache-Control': 'no-cache'}
  )


class Completion:
  _ID, _WHOLE, _PART = 'cmpl', 'text_completion', 'text_completion'

  def __init__(
    self, job: worker.Generation, body: protocol.Generation, name: str
  ) -> None:
    self._job, self._body = job, body
    self._offsets = [0] * len(job.rows)
    self._head = {
      'id': f'{self._ID}-{secrets.token_hex(12)}',
      'object': self._PART if body.stream else self._WHOLE,
      'created': int(time.time()),
      'model': name,
      'system_fingerprint': f'step-{job.served.step}',
    }

  async def Respond(self) -> Response:
    if self._body.stream:
      return Events(self._Parts())
    async for _ in self._job.Tokens():
      pass
    choices = [self._Choice(i, row.tokens) for i, row in enumerate(self._job.rows)]
    return JSONResponse(self._head | {'choices': choices, 'usage': self._Usage()})

  async def _Parts(self) -> AsyncIterator[Any]:
    wants_usage = self._body.stream_options.include_usage
    head = self._head | ({'usage': None} if wants_usage else {})
    for choice in self._Openings():
      yield head | {'choices': [choice]}
    async for i, token in self._job.Tokens():
      if token.text or token.finish_reason or token.log_prob is not None:
        yield head | {'choices': [self._Choice(i, [token])]}
    if wants_usage:
      yield head | {'choices': [], 'usage': self._Usage()}

  def _Usage(self) -> dict[str, int]:
    read = sum(row.prompt_length for row in self._job.rows[:: self._body.n])
    made = sum(len(row.tokens) for row in self._job.rows)
    return {
      'prompt_tokens': read,
      'completion_tokens': made,
      'total_tokens': read + made,
    }

  def _Choice(self, i: int, tokens: Sequence[Token]) -> dict[str, Any]:
    row = self._job.rows[i]
    said = [x for x in tokens if x.id not in row.stop_ids]
    return self._Text(''.join(x.text for x in tokens)) | {
      'index': i,
      'logprobs': None if row.settings.log_probs is None else self._LogProbs(i, said),
      'finish_reason': tokens[-1].finish_reason or None,
    }

  def _Piece(self, token_id: int) -> str:
    tokenizer = self._job.served.frontend.tokenizer
    return tokenizer.IdToPiece(token_id).replace('▁', ' ')

  def _Openings(self) -> list[dict[str, Any]]:
    return []

  def _Text(self, text: str) -> dict[str, Any]:
    return {'text': text}

  def _LogProbs(self, i: int, tokens: Sequence[Token]) -> dict[str, Any]:
    pieces, offsets = [self._Piece(x.id) for x in tokens], []
    for piece in pieces:
      offsets.append(self._offsets[i])
      self._offsets[i] += len(piece)
    return {
      'tokens': pieces,
      'token_logprobs': [x.log_prob for x in tokens],
      'top_logprobs': [{self._Piece(k): y for k, y in x.rivals} for x in tokens],
      'text_offset': offsets,
    }


class Chat(Completion):
  _ID, _WHOLE, _PART = 'chatcmpl', 'chat.completion', 'chat.completion.chunk'

  def _Openings(self) -> list[dict[str, Any]]:
    delta = {'role': 'assistant', 'content': ''}
    count = len(self._job.rows)
    return [{'index': i, 'delta': delta, 'finish_reason': None} for i in range(count)]

  def _Text(self, text: str) -> dict[str, Any]:
    if self._body.stream:
      return {'delta': {'content': text}}
    return {'message': {'role': 'assistant', 'content': text}}

  def _LogProbs(self, i: int, tokens: Sequence[Token]) -> dict[str, Any]:
    def Entry(token_id: int, log_prob: Any) -> dict[str, Any]:
      piece = self._Piece(token_id)
      spelled = None if '\ufffd' in piece else list(piece.encode())
      return {'token': piece, 'logprob': log_prob, 'bytes': spelled}

    return {
      'content': [
        Entry(x.id, x.log_prob) | {'top_logprobs': [Entry(*y) for y in x.rivals]}
        for x in tokens
      ]
    }
