"""Writes one self-contained page about some runs: curves, differences, scores, outputs."""

import argparse
import dataclasses

from lingo import errors, fs
from lingo.cli import flags, printing


def AddArguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('runs', nargs='+', metavar='RUN', help='run directories')
  parser.add_argument(
    '--out', metavar='F.html', help='default: report.html, or with --json none'
  )
  flags.AddJson(parser)


def Run(args: argparse.Namespace) -> None:
  from lingo.runtime.analysis import report

  out = args.out or (None if args.json else 'report.html')
  if out and not out.lower().endswith(('.html', '.htm')):
    raise errors.ConfigError(f'--out must end in .html; got {out!r}.')
  runs = report.Read(args.runs)
  if out:
    fs.WriteText(fs.LocalPath(out, 'The report'), report.Html(runs))
  if args.json:
    printing.PrintJson({'out': out, 'runs': list(map(dataclasses.asdict, runs))})
  else:
    print(f'The report is in {out}.')
