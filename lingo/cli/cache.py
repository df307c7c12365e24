"""Lists what the cache holds, or deletes what no live run uses."""

import argparse
import datetime
import json
import time

from lingo import cache, errors, eviction, machine
from lingo.cli import flags

NEEDS_TENSORFLOW = False


def AddArguments(parser: argparse.ArgumentParser) -> None:
  add = parser.add_argument
  add(
    'action', nargs='?', choices=['list', 'prune'], default='list', help='default: list'
  )
  add(
    '--max_size',
    type=flags.Size,
    help='prune: the oldest go until this is left, as in 10GiB',
  )
  add(
    '--older_than', type=float, metavar='DAYS', help='prune: only what is idle so long'
  )
  add('--match', metavar='TEXT', help='only entries with this in their description')
  flags.AddJson(parser)
  parser.epilog = (
    'With no flag, prune deletes all that is idle. A run whose last upload failed goes '
    'only by --match.'
  )


def Run(args: argparse.Namespace) -> None:
  def IsChosen(entry: eviction.Entry) -> bool:
    days = (time.time() - entry.last_used) / 86400
    return (args.match or '') in entry.what and days >= (args.older_than or -1)

  if not (args.older_than or 0) >= 0:
    raise errors.ConfigError(f'--older_than must be 0 or more; got {args.older_than}.')
  limit = eviction.Limit()
  if args.action == 'prune':
    entries, size = eviction.Prune(
      args.max_size or 0,
      lambda x: IsChosen(x) and bool(args.match or not x.is_only_copy),
    )
  elif args.max_size is not None:
    raise errors.ConfigError('--max_size goes with `lingo cache prune`.')
  else:
    listed = eviction.List()
    entries, size = list(filter(IsChosen, listed)), sum(x.size for x in listed)
  if args.json:
    described = [
      {'what': x.what, 'bytes': x.size, 'last_used': x.last_used, 'in_use': x.in_use}
      | {'only_copy': x.is_only_copy}
      for x in entries
    ]
    key = 'deleted' if args.action == 'prune' else 'entries'
    whole = {'folder': str(cache.Root()), 'bytes': size, 'limit': limit}
    print(json.dumps(whole | {key: described}))
    return
  for x in entries:
    when = f'{datetime.datetime.fromtimestamp(x.last_used):%Y-%m-%d %H:%M}'
    when = 'not uploaded' if x.is_only_copy else when
    state = 'deleted' if args.action == 'prune' else 'in use' if x.in_use else when
    print(f'{machine.ShowBytes(x.size):>10}  {state:16}  {x.what}')
  print(
    f'{cache.Root()} holds {machine.ShowBytes(size)}. Its limit is '
    f'{machine.ShowBytes(limit)} (LINGO_CACHE_LIMIT).'
  )
