"""`lingvo.core.inference_graph_exporter`. An inference graph is a lingo export."""

import atexit
import pathlib
import shutil
import tempfile
from typing import Any, NamedTuple

from lingo import config, errors, model
from lingo.compat import _refusals
from lingo.runtime import run as run_lib
from lingo.runtime.serving import export
from lingo.runtime.storage import run_directory

__all__ = ['InferenceDeviceOptions', 'InferenceGraphExporter']
__getattr__ = _refusals.ForModule(__name__, __all__)


class InferenceDeviceOptions(NamedTuple):
  device: str = ''
  retain_device_placement: bool = False
  var_options: Any = None
  gen_init_op: bool = True
  dtype_override: Any = None
  fprop_dtype_override: Any = None


_UNNEEDED = {
  'device_options': InferenceDeviceOptions(),
  'disable_packed_input': True,
  'export_graph_collections': False,
  'prune_graph': True,
  'subgraph_filter': None,
}


class InferenceGraphExporter:
  @classmethod
  def Export(
    cls,
    model_cfg: config.Params,
    model_task_name: None = None,
    *,
    freeze_checkpoint: str | None = None,
    freeze_defaults: bool = False,
    export_path: str | None = None,
    random_seed: int | None = None,
    **unneeded: Any,
  ) -> pathlib.Path:
    """Exports the task's `Inference`, and returns the folder, which a `Predictor` opens.

    It holds the weights of `freeze_checkpoint`, or else initial ones. Without
    `export_path`, it lasts as long as this process.
    """
    if unknown := [
      *sorted(unneeded.keys() - _UNNEEDED.keys()),
      *filter(None, [model_task_name]),
    ]:
      raise errors.UnsupportedError(f'Export cannot take {", ".join(unknown)}.')
    if tuned := [name for name, x in unneeded.items() if x != _UNNEEDED[name]]:
      errors.NoticeOnce(f'Not needed by Export, and so ignored: {", ".join(tuned)}.')
    if freeze_checkpoint and freeze_defaults:
      raise errors.ConfigError('Give freeze_checkpoint or freeze_defaults, not both.')

    class Exported(model.SingleTaskModelParams):
      def Train(self) -> config.InstantiableParams:
        return model_cfg.input or model_cfg.task.input

      def Task(self) -> config.InstantiableParams:
        p = model_cfg.task.Copy()
        return p if random_seed is None else p.Set(random_seed=random_seed)

    scratch = pathlib.Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    if freeze_checkpoint:
      found = run_directory.OpenCheckpoint(str(freeze_checkpoint))
      run = run_lib.Run(pathlib.Path(str(found.prefix)).parents[1], Exported)
      position = run.LoadForUse(str(found.prefix))
    else:
      run = run_lib.Run(scratch / 'run', Exported)
      position = run.Load(None, training=False)
    return export.Write(run, position, export_path or scratch / 'export')
