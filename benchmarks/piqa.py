"""Scores a model on PIQA's validation set with lm-evaluation-harness, from local files.

python benchmarks/piqa.py [--peer=PYTHON_WITH_TRANSFORMERS_AND_LM_EVAL]
"""

import argparse
import json
import os
import pathlib
import subprocess
import tempfile

import measuring

_DATA = measuring.DATA / 'piqa'


def Main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--model', default='HuggingFaceTB/SmolLM2-135M-Instruct')
  parser.add_argument(
    '--peer', help='score it there with transformers, and not in lingo'
  )
  args = parser.parse_args()
  questions = map(json.loads, (_DATA / 'valid.jsonl').read_text().splitlines())
  labels = map(int, (_DATA / 'valid-labels.lst').read_text().split())
  with tempfile.TemporaryDirectory() as folder:
    rows = pathlib.Path(folder, 'valid.jsonl')
    pairs = zip(questions, labels, strict=True)
    rows.write_text(''.join(json.dumps(x | {'label': y}) + '\n' for x, y in pairs))
    task = {
      'task': 'piqa_here',
      'dataset_path': 'json',
      'dataset_kwargs': {'data_files': {'test': str(rows)}, 'cache_dir': folder},
      'test_split': 'test',
      'output_type': 'multiple_choice',
      'doc_to_text': 'Question: {{goal}}\nAnswer:',
      'doc_to_choice': '{{[sol1, sol2]}}',
      'doc_to_target': 'label',
      'metric_list': [{'metric': 'acc'}, {'metric': 'acc_norm'}],
    }
    pathlib.Path(folder, 'piqa.yaml').write_text(json.dumps(task))
    model = f'pretrained={args.model}'
    command = [*measuring.LINGO, 'harness']
    if args.peer:
      command = [args.peer, '-m', 'lm_eval', '--model', 'hf', '--device', 'cpu']
      model += ',dtype=float32'
    command += ['--model_args', model, '--tasks', 'piqa_here', '--batch_size', '16']
    environment = os.environ | {'HF_DATASETS_OFFLINE': '1'}
    subprocess.run([*command, '--include_path', folder], check=True, env=environment)


if __name__ == '__main__':
  Main()
