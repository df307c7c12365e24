"""Scores 3D detections with Waymo's AP and APH."""

import argparse
import json
import pathlib

from lingo.errors import UserError

NEEDS_TENSORFLOW = False

_PLOT_ENDINGS = ('.png', '.svg', '.pdf')


def AddArguments(parser: argparse.ArgumentParser) -> None:
  formats = "Waymo's .bin format, or JSON Lines"
  parser.add_argument(
    '--ground_truth', required=True, metavar='FILE', help=f'the labels: {formats}'
  )
  parser.add_argument(
    '--predictions', required=True, metavar='FILE', help=f'the detections: {formats}'
  )
  parser.add_argument('--json', action='store_true', help='print one JSON object')
  parser.add_argument(
    '--plot',
    type=pathlib.Path,
    metavar='FILE.png',
    help='draw the precision-recall curves',
  )
  parser.add_argument(
    '--set',
    action='append',
    default=[],
    metavar='FIELD=VALUE',
    help='set a field of WaymoApMetric, as in box_type=bev',
  )


def Run(args: argparse.Namespace) -> None:
  from lingo.config import overrides
  from lingo.tasks import detection
  from lingo.tasks.detection import plot

  if args.plot and args.plot.suffix.lower() not in _PLOT_ENDINGS:
    raise UserError(
      f'--plot must end in one of {", ".join(_PLOT_ENDINGS)}: {args.plot}'
    )
  params = detection.WaymoApMetric.Params()
  for setting in map(overrides.Override.Parse, args.set):
    if setting.is_attribute:
      raise UserError(
        f'WaymoApMetric has no field {setting.key}. Fields are in lower case.'
      )
    overrides.SetFields(params, [setting])
  metric = detection.ScoreFiles(args.ground_truth, args.predictions, params)
  scores = metric.Scores()
  if args.json:
    print(
      json.dumps({k: {'ap': s.ap, 'aph': s.aph} for k, s in scores.items()}, indent=2)
    )
  else:
    width = max(map(len, scores))
    print(f'{"Breakdown":{width}}  {"AP":>8}  {"APH":>8}')
    for name, score in scores.items():
      print(f'{name:{width}}  {score.ap:8.6f}  {score.aph:8.6f}')
  if args.plot:
    plot.SavePlot(metric, args.plot)
