"""Reads conversations, and pairs of replies of which one is preferred."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lingo import config, core, data, errors, text
from lingo.data import columns, tally
from lingo.data.features import Example
from lingo.text.chat import Message

_TOKENS = data.Feature(np.int32, (None,), is_tokens=True)
_ROLES = ('system', 'developer', 'user', 'assistant', 'tool', 'ipython')


def Messages(value: Any, name: str, role: str = '') -> list[Message]:
  """Checks a list of messages. With a `role`, a string is one message in that role."""
  if role and isinstance(value, str):
    return [{'role': role, 'content': value}]
  if not (isinstance(value, list) and all(isinstance(x, dict) for x in value)):
    raise errors.DataError(
      f'{name!r} is {json.dumps(value)[:40]}, where {"a string or " * bool(role)}a list '
      'like [{"role": "user", "content": "Hi"}] was expected.'
    )
  return [_Message(x, f'message {i} of {name!r}') for i, x in enumerate(value, 1)]


def _Message(given: dict[str, Any], where: str) -> Message:
  role, content = given.get('role'), given.get('content')
  if role not in _ROLES:
    problem = f'the role {role!r}' if 'role' in given else f'no role, only {[*given]}'
    raise errors.DataError(f'{where} has {problem}.{errors.Suggest(str(role), _ROLES)}')
  if isinstance(content, list) and all(map(_IsTextPart, content)):
    content = ''.join(part['text'] for part in content)
  if content is None and given.get('tool_calls'):
    content = ''
  if not isinstance(content, str):
    raise errors.DataError(f'{where} has no text as its `content`.')
  if given.get('weight') not in (None, 1):
    raise errors.DataError(
      f'{where} has a `weight`, but all replies count alike. To leave some out, give '
      "them in the 'prompt', and the rest as the 'completion'."
    )
  return {k: x for k, x in given.items() if x is not None} | {'content': content}


def _IsTextPart(part: Any) -> bool:
  return isinstance(part, dict) and isinstance(part.get('text'), str)


def _Tools(value: Any) -> list[Any] | None:
  """Tables, and many JSON files too, hold the list as text."""
  if isinstance(value, str):
    with contextlib.suppress(ValueError):
      value = json.loads(value.strip() or 'null')
  if not isinstance(value, list | None):
    raise errors.DataError(
      f"'tools' is {json.dumps(value)[:40]}, where a list was expected."
    )
  return value


class _Conversations(data.RecordInput):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    return super().Params().Delete('cut_long').Set(max_length=512)

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    if not (params.max_length or 0) >= 2:
      raise errors.ConfigError(
        f'max_length must be 2 or more; got {params.max_length}.'
      )

  @functools.cached_property
  def template(self) -> text.ChatTemplate:
    return text.ChatTemplate(self.tokenizer)

  def _CacheKey(self) -> str:
    return self.template.text

  def _Fields(self, record: data.Record, *forms: Sequence[str]) -> dict[str, Any]:
    """Returns a record's values, if it has the keys of exactly one of `forms`."""
    given = record.value if isinstance(record.value, dict) else {}
    fields = {columns.Fold(str(k)): x for k, x in given.items() if x is not None}
    if sum(set(form) <= fields.keys() for form in forms) != 1:
      wanted = ', or else '.join(' and '.join(map(repr, form)) for form in forms)
      raise ValueError(f'expected the keys {wanted}, but found {[*given]}.')
    return fields

  def _Encoded(
    self, prompt: list[Message], replies: list[Message], fields: dict[str, Any]
  ) -> tuple[list[int], list[bool]]:
    if fields.get('system') and [*prompt, *replies][0]['role'] != 'system':
      prompt = Messages(fields['system'], 'system', 'system') + prompt
    tools = _Tools(fields.get('tools'))
    ids, counted = self.template.Encode([*prompt, *replies], tools, len(prompt))
    counted[:1] = [False] * bool(ids)  # Nothing predicts the first token.
    stop = max((i + 1 for i, counts in enumerate(counted) if counts), default=0)
    return ids[:stop], counted[:stop]  # What follows the last reply teaches nothing.

  def _Fit(self, *counted: list[bool]) -> bool:
    """Counts what `max_length` cuts off. Returns whether each has some reply left."""
    limit = self.params.max_length
    if not all(counted):
      tally.Skip('no turn of the assistant')
    elif not all(any(flags[:limit]) for flags in counted):
      tally.Drop(f"cut at {limit} tokens, before any of the assistant's")
    else:
      tally.Cut(f'longer than {limit} tokens', count=max(map(len, counted)) > limit)
      return True
    return False


def _Shifted(batch: core.NestedMap, name: str) -> core.NestedMap:
  """A first token never counts, so none is predicted from another conversation."""
  ids, counted = batch[name], batch[f'{name}_counted']
  return core.NestedMap(
    ids=ids,
    labels=np.roll(ids, -1, 1),
    weights=np.pad(counted[:, 1:], [[0, 0], [0, 1]]).astype(np.float32),
  )


def _Features(*names: str) -> dict[str, data.Feature]:
  features = {}
  for name in names:
    features[name] = _TOKENS
    features[f'{name}_counted'] = data.Feature(np.int32, (None,), marks=name)
  return features


class ChatInput(_Conversations):
  """Reads `messages`, or `prompt` and `completion`, from JSON Lines or a table.

  A batch has `ids`, `labels` and `weights`, which are 1 on what the assistant says and on
  the token that ends its turn. With `pack` it has `segment_ids` and `segment_pos` too.
  """

  def _Features(self) -> dict[str, data.Feature]:
    return _Features('tokens')

  def _Examples(self, record: data.Record) -> Iterator[Example]:
    fields = self._Fields(record, ['messages'], ['prompt', 'completion'])
    if 'messages' in fields:
      prompt, replies = [], Messages(fields['messages'], 'messages')
    else:
      prompt = Messages(fields['prompt'], 'prompt', 'user')
      replies = Messages(fields['completion'], 'completion', 'assistant')
    if not any(x['content'].strip() or 'tool_calls' in x for x in replies):
      tally.Skip('no text')
      return
    ids, counted = self._Encoded(prompt, replies, fields)
    if self._Fit(counted):
      limit = self.params.max_length
      yield {'tokens': ids[:limit], 'tokens_counted': counted[:limit]}

  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    result = _Shifted(batch, 'tokens')
    if self.params.pack:
      result.segment_ids = batch.tokens_segment_ids
      result.segment_pos = batch.tokens_segment_pos
    if 'source_id' in batch:
      result.source_id = batch.source_id
    return result


class PreferenceInput(_Conversations):
  """Reads `prompt`, `chosen` and `rejected`: each a string, or a list of messages.

  Without a `prompt`, it is the messages with which the other two both begin. A batch has
  `weight`, and `chosen` and `rejected`, each with what a `ChatInput` gives.
  """

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    return super().Params().Delete('pack')

  def _Features(self) -> dict[str, data.Feature]:
    return _Features('chosen', 'rejected')

  def _Examples(self, record: data.Record) -> Iterator[Example]:
    fields = self._Fields(record, ['chosen', 'rejected'])
    chosen, rejected = (
      Messages(fields[name], name, 'assistant') for name in ('chosen', 'rejected')
    )
    if chosen == rejected:
      tally.Skip('the two replies are the same')
      return
    shared = 0
    while chosen[shared : shared + 1] == rejected[shared : shared + 1]:
      shared += 1
    prompt = chosen[:shared]
    if not any(x['role'] == 'user' for x in prompt):  # Else they repeat any `prompt`.
      if 'prompt' not in fields:
        raise ValueError("there is no 'prompt', and the replies do not begin with one.")
      prompt = Messages(fields['prompt'], 'prompt', 'user') + prompt
    example: Example = {}
    limit = self.params.max_length
    for name, replies in ('chosen', chosen), ('rejected', rejected):
      example[name], example[f'{name}_counted'] = self._Encoded(
        prompt, replies[shared:], fields
      )
    if self._Fit(example['chosen_counted'], example['rejected_counted']):
      yield {name: x[:limit] for name, x in example.items()}

  def _FinishBatch(self, batch: core.NestedMap) -> core.NestedMap:
    sides = {name: _Shifted(batch, name) for name in ('chosen', 'rejected')}
    return core.NestedMap(sides, weight=batch.weight)
