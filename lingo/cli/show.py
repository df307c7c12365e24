"""Prints the resolved config of an experiment or a run, or why a value is what it is."""

import argparse
import json
from typing import Any

from lingo import config, errors
from lingo.cli import flags
from lingo.config import paths, provenance, stored, text


def AddArguments(parser: argparse.ArgumentParser) -> None:
  flags.AddConfig(parser)
  flags.AddPretrained(parser)
  view = parser.add_mutually_exclusive_group()
  view.add_argument('--why', metavar='PATH', help='explain one field or attribute')
  view.add_argument('--changed', action='store_true', help='leave out the defaults')
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.model import stages
  from lingo.runtime.state import live_model

  experiment, assets = flags.OpenConfig(args)
  with config.UseAssets(assets):  # Building also finds overrides that have no effect.
    models = [live_model.LiveModel(stage) for stage in stages.ResolveStages(experiment)]
  if args.why:
    explanation = _Explain(args, experiment, models)
    print(json.dumps(explanation) if args.json else _Paragraph(explanation))
  elif args.changed:
    changed = {k: text.Format(v) for k, v in provenance.Changed(experiment).items()}
    print(
      json.dumps(changed)
      if args.json
      else '\n'.join(f'{k} : {v}' for k, v in changed.items())
    )
  else:
    print(
      json.dumps(stored.ToJson(experiment))
      if args.json
      else experiment.ToText().rstrip()
    )


def _Explain(
  args: argparse.Namespace, experiment: config.Params, models: list[Any]
) -> Any:
  if not args.model:
    raise errors.ConfigError(
      '--why needs --model: a stored config does not say who set it.'
    )
  given = flags.Overrides(args)
  if args.why.isupper():
    return provenance.ExplainAttribute(config.GetClass(args.model), args.why, given)
  layers = (layer for model in models for layer in model.task.Layers())
  built = [(paths.Join('task', layer.path), layer.params) for layer in layers]
  return provenance.ExplainField(experiment, args.why, built, given)


def _Paragraph(why: dict[str, Any]) -> str:
  lines = [f'{why["path"]} : {why["value"]}', f'  {why["help"]}']
  lines.append(f'  default {why["default"]}, at {why["defined"]}')
  for event in why['set']:
    subject = f'{event["field"]} ' if 'field' in event else ''
    cause = f' ({event["by"]})' if 'by' in event else ''
    lines.append(f'  {subject}set to {event["value"]} by {event["where"]}{cause}')
  return '\n'.join(lines)
