"""Conversations as ids, by a model's own chat template.

Special tokens come from the template alone. Whatever spells one in a message is hidden
from the template behind a mark, and then encoded as text.
"""

import datetime
import itertools
import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from lingo import errors
from lingo.text import hugging_face

Message = dict[str, Any]

# A template that prints the date must not make a run depend on the day.
_DATE = datetime.date(2024, 7, 26)
_PRIVATE_USE = range(0xF0000, 0xFFFFE)


class _Piece(NamedTuple):
  """A special token of the template, or the text between two."""

  start: int
  text: str
  is_special: bool


class ChatTemplate:
  """The template of a `HuggingFaceTokenizer`, rendered in Jinja's sandbox.

  Attributes:
    text: Its source.
  """

  def __init__(self, tokenizer: Any) -> None:
    if not isinstance(tokenizer, hugging_face.HuggingFaceTokenizer):
      raise errors.ConfigError(
        "A chat needs a pretrained model's tokenizer: pretrained.TokenizerParams(NAME)."
      )
    self._tokenizer, self._source = tokenizer, tokenizer.params.source
    self.text = TemplateText(tokenizer)
    if not self.text:
      raise errors.ConfigError(
        f'{self._source} has no chat template. Start from an instruction-tuned model, or '
        'give one in input.tokenizer.chat_template.'
      )
    self._template = _Compile(self.text, self._source)
    self._ids = tokenizer.special_tokens
    longest_first = sorted(self._ids, key=len, reverse=True)
    self._special = re.compile('|'.join(map(re.escape, longest_first)) or '(?!)')
    p = tokenizer.params
    self._variables = {'bos_token': p.sos_token, 'eos_token': p.eos_token}
    for key, value in tokenizer.Companion('tokenizer_config.json').items():
      token = value.get('content') if isinstance(value, dict) else value
      if key.endswith('_token') and isinstance(token, str):
        self._variables.setdefault(key, token)
      elif key == 'bos_token' and p.sos_token == p.eos_token:  # It only stands in.
        del self._variables[key]

  def Prompt(self, messages: Sequence[Message], tools: Any = None) -> list[int]:
    """Returns the ids after which the assistant's reply begins."""
    marks, (messages, tools) = self._Hidden([messages, tools])
    pieces = self._Pieces(self._Render(messages, tools, add_generation_prompt=True))
    return [i for n in range(len(pieces)) for i in self._Ids(pieces, n, marks)]

  def Encode(
    self, messages: Sequence[Message], tools: Any = None, first: int = 0
  ) -> tuple[list[int], list[bool]]:
    """Returns the ids, and which of them are the assistant's from message `first` on.

    Those are what it says, and the token that ends each of its turns. Any space that the
    template puts between the two counts, or a reply would not learn to reach its end.
    """
    marks, (messages, tools) = self._Hidden([messages, tools])
    rendered = self._Render(messages, tools)
    pieces = self._Pieces(rendered)
    encoded = [self._Ids(pieces, n, marks) for n in range(len(pieces))]
    before = list(itertools.accumulate(map(len, encoded), initial=0))
    counted = [False] * before[-1]

    def Head(place: int) -> tuple[int, list[int]]:
      """The piece that holds a place, and the ids of its part before that."""
      n = max(n for n, piece in enumerate(pieces) if piece.start <= place)
      if pieces[n].is_special:
        return n, []
      head = pieces[n]._replace(text=pieces[n].text[: place - pieces[n].start])
      return n, self._Ids([*pieces[:n], head], n, marks)

    for turn in range(first, len(messages)):
      if messages[turn]['role'] != 'assistant':
        continue
      start, stop = self._Span(rendered, messages, tools, turn, marks.free)
      closing = self._Closing(pieces, rendered, stop)
      n, head = Head(start)
      # A token that lies across the start is counted.
      begin = before[n] + len(os.path.commonprefix([head, encoded[n]]))  # noqa: RUF071
      for i in range(begin, before[closing] + 1):
        counted[i] = True
    return [i for ids in encoded for i in ids], counted

  def StopIds(self) -> list[int]:
    """Returns the tokens at which a reply ends; the template's own is the first."""
    ids, counted = self.Encode(
      [{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'content': 'b'}]
    )
    listed = self._tokenizer.Companion('generation_config.json').get('eos_token_id')
    others = listed if isinstance(listed, list) else [listed]
    found = [[*itertools.compress(ids, counted)][-1], self._tokenizer.eos_id, *others]
    return [i for i in dict.fromkeys(found) if isinstance(i, int)]

  def _Hidden(self, value: Any) -> tuple['_Marks', Any]:
    marks = _Marks(json.dumps(value, ensure_ascii=False) + self.text)

    def Hide(x: Any) -> Any:
      if isinstance(x, dict):
        return {Hide(key): Hide(item) for key, item in x.items()}
      if isinstance(x, list | tuple):
        return [*map(Hide, x)]
      return (
        self._special.sub(lambda m: marks.For(m[0]), x) if isinstance(x, str) else x
      )

    return marks, Hide(value)

  def _Render(
    self, messages: Any, tools: Any, add_generation_prompt: bool = False
  ) -> str:
    try:
      return self._template.render(
        messages=messages,
        tools=tools,
        documents=None,
        add_generation_prompt=add_generation_prompt,
        **self._variables,
      )
    except Exception as e:  # A template can raise anything.
      raise errors.DataError(
        f'the chat template of {self._source} refuses the conversation: {e}'
      ) from None

  def _Pieces(self, rendered: str) -> list[_Piece]:
    """Text and special tokens in turn, with text, perhaps empty, at both ends."""
    pieces, start = [], 0
    for match in self._special.finditer(rendered):
      pieces.append(_Piece(start, rendered[start : match.start()], False))
      pieces.append(_Piece(match.start(), match[0], True))
      start = match.end()
    return [*pieces, _Piece(start, rendered[start:], False)]

  def _Ids(self, pieces: list[_Piece], n: int, marks: '_Marks') -> list[int]:
    if pieces[n].is_special:
      return [self._ids[pieces[n].text]]
    # The tokens around a text decide about its outer spaces.
    left, right = (
      pieces[i].text if 0 <= i < len(pieces) else '' for i in (n - 1, n + 1)
    )
    text = marks.Undo(pieces[n].text)
    ids = self._tokenizer.EncodeWith(left + text + right, specials=True)
    inner = ids[bool(left) : len(ids) - bool(right)]
    is_plain = set(self._ids.values()).isdisjoint(inner)
    return inner if is_plain else self._tokenizer.EncodeWith(text, specials=False)

  def _Span(
    self, rendered: str, messages: Sequence[Message], tools: Any, turn: int, mark: str
  ) -> tuple[int, int]:
    """Finds a message: it is what changes when a mark takes its place."""
    marked = [*messages[:turn], {'role': 'assistant', 'content': mark}]
    other = self._Render([*marked, *messages[turn + 1 :]], tools)
    if other.count(mark) != 1:
      raise errors.DataError(
        f'the chat template of {self._source} does not print message {turn + 1} once.'
      )
    head, tail = other.split(mark)
    start = len(os.path.commonprefix([head, rendered]))  # noqa: RUF071
    ending = os.path.commonprefix([tail[::-1], rendered[start:][::-1]])  # noqa: RUF071
    return start, len(rendered) - len(ending)

  def _Closing(self, pieces: list[_Piece], rendered: str, stop: int) -> int:
    """Returns the piece that ends the turn whose content ends at `stop`."""
    for n, piece in enumerate(pieces):
      is_after = piece.is_special and piece.start >= stop
      if is_after and not rendered[stop : piece.start].strip():
        return n
    raise errors.ConfigError(
      f"The chat template of {self._source} puts no special token after the assistant's "
      'turn, so replies could not learn to stop. Give one that does, in '
      'input.tokenizer.chat_template.'
    )


class _Marks:
  """Characters that a text lacks, which stand for strings.

  Attributes:
    free: One that stands for nothing.
  """

  def __init__(self, text: str) -> None:
    self._unused = (c for c in map(chr, _PRIVATE_USE) if c not in text)
    self._marks: dict[str, str] = {}
    self.free = next(self._unused)

  def For(self, string: str) -> str:
    if string not in self._marks:
      self._marks[string] = next(self._unused)
    return self._marks[string]

  def Undo(self, text: str) -> str:
    return text.translate({ord(mark): x for x, mark in self._marks.items()})


def TemplateText(tokenizer: hugging_face.HuggingFaceTokenizer) -> str:
  """Returns a tokenizer's chat template, or '' if it has none."""
  found = (
    tokenizer.params.chat_template
    or tokenizer.companions.get(hugging_face.TEMPLATE)
    or tokenizer.Companion('tokenizer_config.json').get('chat_template')
  )
  if isinstance(found, list):
    named = {x.get('name'): x.get('template') for x in found if isinstance(x, dict)}
    found = named.get('default')
  return found if isinstance(found, str) else ''


def _Compile(text: str, source: str) -> Any:
  jinja = errors.ImportExtra('jinja2', 'pretrained')
  sandbox = errors.ImportExtra('jinja2.sandbox', 'pretrained')

  def Refuse(message: str) -> NoReturn:
    raise ValueError(message)

  def ToJson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)

  environment = sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=['jinja2.ext.loopcontrols']
  )
  functions: dict[str, Callable[..., Any]] = {
    'raise_exception': Refuse,
    'strftime_now': _DATE.strftime,
  }
  environment.globals.update(functions)
  environment.filters['tojson'] = ToJson
  # These tags mark the assistant's text for transformers, and print nothing.
  text = re.sub(r'(\{%-?\s*(?:end)?)generation(\s*-?%\})', r'\1with\2', text)
  try:
    return environment.from_string(text)
  except jinja.TemplateError as e:
    raise errors.ConfigError(
      f'The chat template of {source} is not Jinja: {e}'
    ) from None
