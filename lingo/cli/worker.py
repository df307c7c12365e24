"""One process of `lingo train --workers=N`. The launcher runs it; it is no command."""

import math
import os
import sys
import threading

from lingo import startup

_JOIN_SECONDS = 50


def _EndWithLauncher() -> None:
  os.read(0, 1)
  os._exit(1)


def _Work(logdir: str, *span: str) -> int:
  startup.TuneProcess()
  from lingo.model import settings
  from lingo.runtime import run
  from lingo.runtime.parallel import devices
  from lingo.runtime.parallel.workers import cluster
  from lingo.runtime.storage import run_directory
  from lingo.runtime.train import trainer

  try:
    # From run.json, since opening the config imports code that may start TensorFlow.
    mesh = run_directory.RunDirectory(logdir).ReadInfo().plan['mesh']
    devices.Reserve(math.prod(settings.MeshShape(mesh).values()))
    team = cluster.Join(_JOIN_SECONDS)
    opened = run.Run(logdir)
    with team.Watching(opened.config.task.train.plan.stall_seconds):
      profile = (int(span[0]), int(span[1])) if span else None
      trainer.Trainer(opened, team).Train(trainer.UsersHooks(opened), profile)
  except cluster.LostWorker as e:
    print(e, file=sys.stderr)
    return cluster.LOST
  return 0


def Main() -> None:
  threading.Thread(target=_EndWithLauncher, daemon=True).start()
  status = startup.RunCommand(lambda: _Work(*sys.argv[1:]))
  if status:
    os._exit(status)  # TensorFlow's own shutdown would wait for the other workers.


if __name__ == '__main__':
  Main()
