import json
import pathlib
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_a_run_that_suffers_every_fault_ends_bit_identical():
  soak = pathlib.Path(__file__).parents[2] / 'benchmarks/soak.py'
  done = subprocess.run(
    [sys.executable, soak, '--kills=4'], capture_output=True, text=True
  )
  assert done.returncode == 0, done.stdout + done.stderr
  result = json.loads(done.stdout)
  assert result['identical'] and result['steps'] == 400
  assert sum(result['faults'].values()) == 9
