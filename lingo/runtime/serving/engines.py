"""Runs exports for other engines behind the subgraphs of a SavedModel."""

import dataclasses
import json
import pathlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors, machine
from lingo.decoding import beam_search
from lingo.model import inference
from lingo.runtime.serving import signatures

LITERT_FILE = 'model.tflite'
Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class _Foreign(signatures.Signature):
  """Its function takes and gives arrays."""

  outputs: Mapping[str, list[int | None]]

  @property
  def fetches(self) -> Mapping[str, Any]:
    return {name: tf.TensorSpec(shape) for name, shape in self.outputs.items()}

  def _Call(self, arrays: Arrays) -> Arrays:
    try:
      return self.function(**arrays)
    except (RuntimeError, ValueError, IndexError) as e:
      raise errors.DataError(f'The engine refuses this input: {e}') from None


def Describe(feeds: Mapping[str, tf.TensorSpec], **fetches: Any) -> dict[str, Any]:
  """Returns the entry of a subgraph in the manifest, given the shape of each fetch."""
  specs = {name: [x.shape.as_list(), x.dtype.name] for name, x in feeds.items()}
  return {'feeds': specs, 'fetches': fetches}


def Open(
  folder: pathlib.Path, engine: Mapping[str, Any], frontend: Any
) -> dict[str, signatures.Signature]:
  """`engine` is that entry of the manifest."""
  try:
    if engine['name'] == 'litert':
      find = _LiteRt(folder)
    else:
      find = _KINDS[engine['kind']](folder, engine, frontend).Subgraph
  except errors.UserError:
    raise
  except (RuntimeError, ValueError, OSError) as e:
    raise errors.DataError(f'Cannot load the export {folder}: {e}') from None
  return {
    name: _Foreign(
      find(name),
      {k: tf.TensorSpec(*x) for k, x in about['feeds'].items()},
      about['fetches'],
    )
    for name, about in engine['subgraphs'].items()
  }


def _LiteRt(folder: pathlib.Path) -> Callable[[str], Any]:
  library = errors.ImportExtra('ai_edge_litert.interpreter', 'litert')
  content, lock = (folder / LITERT_FILE).read_bytes(), threading.Lock()
  interpreter = library.Interpreter(
    model_content=content, num_threads=machine.CoreCount()
  )

  def Find(name: str) -> Callable[..., Arrays]:
    runner = interpreter.get_signature_runner()

    def Run(**feeds: np.ndarray) -> Arrays:
      with lock:
        return runner(**feeds)

    return Run

  return Find


class _CTranslate2:
  """A method for each subgraph. The library speaks in tokens, and lingo in ids."""

  def __init__(
    self, folder: pathlib.Path, engine: Mapping[str, Any], frontend: Any
  ) -> None:
    self._library = errors.ImportExtra('ctranslate2', 'ctranslate2')
    self._engine, self._frontend = engine, frontend
    (vocabulary,) = folder.glob('*vocabulary.json')
    self._tokens = json.loads(vocabulary.read_bytes())
    self._ids = {token: i for i, token in enumerate(self._tokens)}
    classes = vars(self._library) | vars(self._library.models)
    self._model = classes[engine['kind']](
      str(folder), intra_threads=machine.CoreCount()
    )

  def Subgraph(self, name: str) -> Callable[..., Arrays]:
    return getattr(self, name.title())

  def _Spelled(self, ids: np.ndarray, lengths: Any) -> list[list[str]]:
    return [
      [self._tokens[i] for i in row[:n]] for row, n in zip(ids, lengths, strict=True)
    ]


class _Generator(_CTranslate2):
  def Default(self, ids: np.ndarray) -> Arrays:
    return {'logits': np.array(self._model.forward_batch(ids.tolist()))}

  def Generate(
    self, ids: np.ndarray, prompt_lengths: np.ndarray, **given: Any
  ) -> Arrays:
    options: dict[str, Any] = {'sampling_topk': 1}
    if temperature := float(given['temperature']):
      errors.NoticeOnce(
        'CTranslate2 samples from a seed of its own, so `seed` has no effect.'
      )
      options = {
        'sampling_temperature': temperature,
        'sampling_topk': min(int(given['top_k']), len(self._tokens)),
        'sampling_topp': float(given['top_p']),
      }
    filled, ends = ids.copy(), given['end_ids'].tolist()
    # It would feed the rest of a longer prompt a token at a time, and count that as new.
    for length in np.unique(prompt_lengths):
      (rows,) = np.nonzero(prompt_lengths == length)
      results = self._model.generate_batch(
        self._Spelled(ids[rows], prompt_lengths[rows]),
        max_length=ids.shape[1] - length,
        min_length=0,
        end_token=ends,
        return_end_token=True,
        include_prompt_in_result=False,
        **options,
      )
      for row, result in zip(rows, results, strict=True):
        new = result.sequences_ids[0]
        filled[row, length : length + len(new)] = new
    return {'ids': filled}


class _Translator(_CTranslate2):
  def Default(self, ids: np.ndarray, lengths: np.ndarray, **given: Any) -> Arrays:
    """Ranks the whole beam by lingo's length penalty, which the library lacks."""
    alpha, count, end = (
      float(given['alpha']),
      int(given['n_best']),
      self._engine['end_id'],
    )

    def Search(sources: list[list[str]], most: int) -> list[Any]:
      return self._model.translate_batch(
        sources,
        beam_size=int(given['beam_size']),
        num_hypotheses=int(given['beam_size']),
        length_penalty=alpha,
        max_input_length=0,
        min_decoding_length=0,
        max_decoding_length=int(most) - 1,
        return_scores=True,
        return_end_token=True,
      )

    sources, limits, best = self._Spelled(ids, lengths), given['max_lengths'], []
    for source, most, result in zip(
      sources, limits, Search(sources, limits.max()), strict=True
    ):
      if max(map(len, result.hypotheses)) >= most:  # The library has one limit for all.
        (result,) = Search([source], most)
      scored = []
      for tokens, score in zip(result.hypotheses, result.scores, strict=True):
        size, said = len(tokens), [self._ids[x] for x in tokens if self._ids[x] != end]
        penalty = beam_search.LengthPenalty(size, alpha)
        scored.append((score * size**alpha / penalty, [*said, end]))
      best += sorted(scored, reverse=True)[:count]
    scores, rows = zip(*best, strict=True)
    found, sizes = inference.Padded(rows, end)
    arrays = {'ids': found, 'lengths': sizes - 1, 'scores': np.array(scores)}
    return {k: x.reshape(len(ids), -1, *x.shape[1:]) for k, x in arrays.items()}

  def Score(
    self, source: np.ndarray, lengths: np.ndarray, target: np.ndarray
  ) -> Arrays:
    results = self._model.score_batch(
      self._Spelled(source, lengths),
      self._Spelled(target, [None] * len(target)),
      max_input_length=0,
    )
    return {'log_probs': np.array([x.log_probs[: target.shape[1]] for x in results])}


class _Whisper(_CTranslate2):
  def _Encoded(self, samples: np.ndarray) -> Any:
    frames = self._frontend.features.Instantiate().FPropDefaultTheta(
      tf.constant(samples)
    )
    features = np.ascontiguousarray(frames.numpy().transpose(0, 2, 1))
    return self._model.encode(self._library.StorageView.from_array(features))

  def Default(self, samples: np.ndarray, prompt: np.ndarray, beam_size: Any) -> Arrays:
    encoded, engine = self._Encoded(samples), self._engine
    prompts = np.tile(prompt, [len(samples), 1])
    if prompt[0] < 0:
      prompts[:, 0] = [self._ids[x[0][0]] for x in self._model.detect_language(encoded)]
    results = self._model.generate(
      encoded,
      [[engine['start_id'], *row] for row in prompts.tolist()],
      beam_size=int(beam_size),
      max_length=engine['max_length'],
    )
    said = [x.sequences_ids[0] for x in results]
    rows = [[*a, *b, engine['end_id']] for a, b in zip(prompts, said, strict=True)]
    # The library keeps half of the context for an earlier text.
    is_cut = [len(x) >= engine['max_length'] // 2 for x in said]
    return {
      'ids': inference.Padded(rows, engine['end_id'])[0],
      'is_cut': np.array(is_cut),
    }

  def Score(self, samples: np.ndarray, ids: np.ndarray) -> Arrays:
    """Gives the logits that follow a prompt."""
    results = self._model.generate(
      self._Encoded(samples),
      ids.tolist(),
      beam_size=1,
      max_length=2 * ids.shape[1] + 2,
      return_logits_vocab=True,
      suppress_blank=False,
      suppress_tokens=[self._engine['end_id']],
    )
    return {'logits': np.stack([np.array(x.logits[0][0]) for x in results])}


_KINDS = {'Generator': _Generator, 'Translator': _Translator, 'Whisper': _Whisper}
