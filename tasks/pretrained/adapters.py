"""LoRA's weights as a PEFT adapter, which goes with the model that they started from."""

import collections
import json
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lingo import errors, hub
from lingo.core import building
from lingo.layers import lora
from lingo.tasks.pretrained import fitting, mapping, tensors

_CONFIG, _WEIGHTS = 'adapter_config.json', 'adapter_model.safetensors'
_ROOT = 'base_model.model.'
# By the end of the name of transformers' class.
_TASK_TYPES = {
  'ForCausalLM': 'CAUSAL_LM',
  'LMHeadModel': 'CAUSAL_LM',
  'T5ForConditionalGeneration': 'SEQ_2_SEQ_LM',
  'ForSequenceClassification': 'SEQ_CLS',
}


def Write(
  folder: pathlib.Path, task: Any, fit: fitting.Fit, values: Mapping[str, Any]
) -> None:
  own, places, origin = building.OwnTree(task), fit.Places(), fitting.Origin(task)
  adapted = [layer for layer in own if isinstance(layer, lora.Adapted)]
  if not (adapted and origin):
    raise errors.ConfigError(
      'An adapter needs a run that trained a pretrained model with LoRA (LORA_RANK).'
    )
  modules = collections.defaultdict(list)
  for layer in adapted:
    place = places[f'{layer.path}.w']
    modules[_Module(place)].append((layer, place.entry))
  written: dict[str, np.ndarray] = {}
  sizes = {}
  for name, group in modules.items():
    a, b, sizes[name] = _Joined(group, values)
    written |= {f'{name}.lora_A.weight': a, f'{name}.lora_B.weight': b}
  trained = {w.path for x in own for w in x.OwnWeights().values() if w.trainable}
  saved = {_Module(places[path]) for path in trained & places.keys()}
  whole = {path: place for path, place in places.items() if _Module(place) in saved}
  written |= mapping.Tensors(whole, lambda path: np.asarray(values[path], np.float32))
  (rank, alpha), (layer, entry) = (
    next(iter(sizes.values())),
    next(iter(modules.values()))[0],
  )
  base, _, revision = (
    origin.source.partition('@')
    if not hub.Folder(origin.source)
    else (origin.source, '', '')
  )
  architecture = fit.head.architecture
  settings = {
    'peft_type': 'LORA',
    'task_type': next(
      (x for k, x in _TASK_TYPES.items() if architecture.endswith(k)), None
    ),
    'auto_mapping': {
      'base_model_class': architecture,
      'parent_library': 'transformers',
    },
    'base_model_name_or_path': base,
    'revision': revision or None,
    'target_modules': list(modules),
    'r': rank,
    'lora_alpha': alpha,
    'rank_pattern': {k: x[0] for k, x in sizes.items() if x[0] != rank},
    'alpha_pattern': {k: x[1] for k, x in sizes.items() if x[1] != alpha},
    'fan_in_fan_out': entry.transposed
    == getattr(layer.params, 'is_output_projection', False),
    # PEFT takes a classifier whole.
    'modules_to_save': sorted(
      {'classifier' if x.startswith('classifier') else x for x in saved}
    )
    or None,
    'inference_mode': True,
  }
  (folder / _CONFIG).write_text(json.dumps(settings, indent=2) + '\n')
  tensors.Save(folder / _WEIGHTS, {_ROOT + name: x for name, x in written.items()})


def _Module(place: mapping.Place) -> str:
  return place.names[0].rpartition('.')[0]


def _Joined(group: list[Any], values: Mapping[str, Any]) -> tuple[Any, Any, Any]:
  """Returns A, B, and their rank and alpha. Adapters of one tensor's parts become one."""
  first = group[0][0].params
  scale, downs, ups = first.alpha / first.rank, [], []
  for layer, entry in group:
    a, b = (np.asarray(values[w.path], np.float32).T for w in lora.Adapters(layer))
    (index, count), own = entry.part, layer.params.alpha / layer.params.rank
    downs.append(a)
    rows = index * len(b), (count - 1 - index) * len(b)
    ups.append(np.pad(b * (own / scale), [rows, (0, 0)]))
  rank = sum(map(len, downs))
  return np.concatenate(downs), np.concatenate(ups, 1), (rank, scale * rank)


class AdaptedTensors(tensors.Tensors):
  """A model's tensors with a written adapter added, as PEFT would merge them."""

  def __init__(self, source: str, prefix: str, folder: pathlib.Path) -> None:
    super().__init__(source, prefix)
    self._settings = hub.ReadJson(folder / _CONFIG)
    reader = errors.ImportExtra('safetensors.numpy', 'pretrained')
    stored = reader.load_file(folder / _WEIGHTS).items()
    self._own = {k.removeprefix(_ROOT).removeprefix(prefix): x for k, x in stored}
    self._prefix = prefix
    self._specs |= {name: (list(x.shape), 'F32') for name, x in self._own.items()}
    self.names |= self._own.keys()

  def ReadInto(self, name: str, out: np.ndarray, columns: slice = slice(None)) -> None:
    if name in self._own:
      out[...] = self._own[name][..., columns]
    else:
      super().ReadInto(name, out, columns)
    module, _, key = name.rpartition('.')
    if key == 'weight' and f'{module}.lora_A.weight' in self._own:
      a, b = (self._own[f'{module}.lora_{x}.weight'] for x in 'AB')
      c = self._settings
      alphas = {k.removeprefix(self._prefix): x for k, x in c['alpha_pattern'].items()}
      change = b @ a * (alphas.get(module, c['lora_alpha']) / len(a))
      out += (change.T if c['fan_in_fan_out'] else change)[..., columns]
