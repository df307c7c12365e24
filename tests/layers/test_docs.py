import pathlib
import re
import runpy

import tensorflow as tf


def test_the_examples_in_the_layers_page_run(tmp_path):
  page = (pathlib.Path(__file__).parents[2] / 'docs/layers.md').read_text()
  (script := tmp_path / 'page.py').write_text(
    ''.join(re.findall(r'```python\n(.*?)```', page, re.DOTALL))
  )
  assert runpy.run_path(str(script), {'x': tf.ones([2, 4])})['y'].shape == [2, 8]
