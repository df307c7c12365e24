"""One process of `--workers=N`. The launcher runs it; it is no command."""

import os
import sys
import threading

from lingo import startup

_JOIN_SECONDS = 50


def _EndWithLauncher() -> None:
  os.read(0, 1)
  os._exit(1)


def _Work(mesh: str, job: str, logdir: str, *rest: str) -> int:
  startup.TuneProcess()
  from lingo.runtime import run
  from lingo.runtime.evaluation import on_mesh
  from lingo.runtime.parallel import devices, plan
  from lingo.runtime.parallel.workers import cluster
  from lingo.runtime.train import trainer

  try:
    devices.AskForDeterminism()
    # First, since opening the config imports code that may start TensorFlow.
    team = plan.Join(mesh, _JOIN_SECONDS)
    if job == 'score':
      on_mesh.Work(team, logdir, *rest)
      return 0
    opened = run.Run(logdir)
    with team.Watching(opened.config.task.train.plan.stall_seconds):
      profile = (int(rest[0]), int(rest[1])) if rest else None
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
