"""The requests that the server takes, in OpenAI's spelling, and the form of its errors."""

from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import Field
from starlette.responses import JSONResponse

MOST_CHOICES = 16
_MOST_INPUTS = 256
_TYPES = {401: 'authentication_error', 429: 'rate_limit_error', 500: 'server_error'}

_Body = TypeVar('_Body', bound=pydantic.BaseModel)
_Count = Annotated[int, Field(ge=1)]
_Rivals = Annotated[int, Field(ge=0, le=20)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Beam = Annotated[int, Field(ge=1, le=MOST_CHOICES)]
_Texts = Annotated[list[str], Field(min_length=1, max_length=_MOST_INPUTS)]
_Stop = Annotated[str, Field(max_length=256)]


class Refusal(Exception):
  def __init__(
    self,
    message: str,
    status: int = 400,
    param: str | None = None,
    code: str | None = None,
  ) -> None:
    super().__init__(message)
    self.status = status
    kind = _TYPES.get(status, 'invalid_request_error')
    self.body = {
      'error': {'message': message, 'type': kind, 'param': param, 'code': code}
    }

  def Response(self) -> JSONResponse:
    headers = {'Retry-After': '1'} if self.status == 429 else {}
    return JSONResponse(self.body, self.status, headers)


class Request(pydantic.BaseModel):
  """A field that would have no effect is refused, or takes only its neutral value."""

  model_config = pydantic.ConfigDict(extra='forbid', strict=True, allow_inf_nan=False)

  model: str = ''
  user: str = ''  # OpenAI only logs it.

  @pydantic.model_validator(mode='before')
  @classmethod
  def _WithoutNulls(cls, given: Any) -> Any:
    if not isinstance(given, dict):
      return given
    return {name: x for name, x in given.items() if x is not None}


class _StreamOptions(pydantic.BaseModel):
  include_usage: bool = False


class Generation(Request):
  max_tokens: _Count | None = None
  temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
  top_p: Annotated[float, Field(ge=0, le=1)] = 1.0
  top_k: Annotated[int, Field(ge=0)] = 0
  repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
  presence_penalty: _Penalty = 0.0
  frequency_penalty: _Penalty = 0.0
  seed: int | None = None
  stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] = []
  n: _Beam = 1
  stream: bool = False
  stream_options: _StreamOptions = _StreamOptions()
  logit_bias: Annotated[dict[str, float], Field(max_length=0)] = {}


class Completion(Generation):
  prompt: str | list[str] | list[int] | list[list[int]]
  max_tokens: _Count = 16
  logprobs: _Rivals | None = None
  best_of: Literal[1] = 1
  echo: Literal[False] = False
  suffix: Literal[''] = ''


class Chat(Generation):
  messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
  max_completion_tokens: _Count | None = None
  logprobs: bool = False
  top_logprobs: _Rivals = 0
  response_format: dict[Literal['type'], Literal['text']] = {}
  tools: Annotated[list[Any], Field(max_length=0)] = []
  store: Literal[False] = False


class Embedding(Request):
  input: str | _Texts
  encoding_format: Literal['float', 'base64'] = 'float'
  dimensions: _Count | None = None


class Transcription(Request):
  language: str = ''
  response_format: Literal['json', 'text'] = 'json'
  stream: bool = False
  temperature: Annotated[float, Field(ge=0, le=0)] = 0.0
  prompt: Literal[''] = ''


class Prediction(Request):
  """All but the first three are options of `Predictor.Predict`."""

  input: str | _Texts | None = None
  feeds: dict[str, Any] | None = None
  subgraph: str | None = None
  task: str | None = None
  beam_size: _Beam | None = None
  n_best: _Beam | None = None
  alpha: float | None = None
  max_length: _Count | None = None
  top_k: int | None = None
  language: str | None = None
  translate: bool | None = None
  source_prefix: _Stop | None = None


def Parse(kind: type[_Body], given: bytes | dict[str, Any]) -> _Body:
  """Takes JSON, or the fields of a form."""
  try:
    if isinstance(given, bytes):
      return kind.model_validate_json(given)
    return kind.model_validate(given, strict=False)
  except pydantic.ValidationError as e:
    first = e.errors()[0]
    param = str(first['loc'][0]) if first['loc'] else None
    problem = 'Is not supported' if first['type'] == 'extra_forbidden' else first['msg']
    raise Refusal(f'{param or "The body"}: {problem}.', param=param) from None
