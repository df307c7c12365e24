"""Times greedy generation, from text to text, against transformers.

python benchmarks/generation.py --peer=build/peers/transformers/bin/python [MODEL...]

Each runner is a process of its own. After a call that is not timed, they take turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

import measuring

_MODELS = [
  'distilbert/distilgpt2',
  'HuggingFaceTB/SmolLM2-135M-Instruct',
  'google-t5/t5-small',
  'openai/whisper-tiny',
]
_NEW = 32


def Shakespeare():
  return ''.join(
    x.read_text() for x in sorted(measuring.DATA.glob('tinyshakespeare/*.txt'))
  )


def _Cases(name, encode, decode):
  if 'whisper' in name:
    return {
      'A clip': [
        str(min(x for x in measuring.DATA.glob('ljspeech/**/LJ*') if x.is_file()))
      ]
    }
  ids = encode(Shakespeare()[:4000])
  prefix = 'translate English to German: ' * ('t5' in name)
  shapes = {'20 tokens': (1, 20), '240 tokens': (1, 240), '16 of 20': (16, 20)}
  return {
    case: [prefix + decode(ids[i * size : (i + 1) * size]) for i in range(rows)]
    for case, (rows, size) in shapes.items()
  }


def _Lingo(name, kind, folder):
  import lingo

  lingo.TuneProcess()
  from lingo.tasks import deployment, pretrained

  model = 'lm.chat.FineTune' if 'Smol' in name else None
  path = pretrained.MakeRun(name, f'{folder}/run', model=model, frozen=None)
  if kind != 'lingo':
    quantize = 'int8' if kind.endswith('int8') else None
    path = deployment.Export(path, f'{folder}/export', 'ctranslate2', quantize=quantize)
  predictor = lingo.Predictor(path)
  cases = _Cases(name, predictor.tokenizer.Encode, predictor.tokenizer.Decode)
  if 'whisper' in name:
    return cases, lambda x: predictor.Predict(x, language='en'), {}
  if 't5' in name:
    return cases, lambda x: predictor.Predict(x, beam_size=1, max_length=_NEW), {}
  from lingo.tasks import lm

  # A chat model too continues plain text here, as it does in transformers.
  own, run = predictor._Open({})
  plain = lm.Continuation.Params().Set(
    tokenizer=own.params.tokenizer, context=own.params.context, after_line_end=False
  )
  frontend = plain.Set(temperature=0, max_length=_NEW, stop_at_end=False).Instantiate()
  text = Shakespeare()[-8000:]
  score = next(frontend.ByWindow(frontend.ScoreWindow, run, [text[:3000]]))
  about = {'perplexity': 2.718281828 ** (-score.log_prob / score.tokens)}
  return cases, lambda x: list(frontend.Predict(run, x)), about


def _Transformers(name):
  import soundfile
  import torch
  import transformers

  tokenizer = transformers.AutoTokenizer.from_pretrained(name)
  cases = _Cases(
    name, lambda x: tokenizer.encode(x, add_special_tokens=False), tokenizer.decode
  )
  kind = (
    'SpeechSeq2Seq'
    if 'whisper' in name
    else 'Seq2SeqLM'
    if 't5' in name
    else 'CausalLM'
  )
  model = getattr(transformers, f'AutoModelFor{kind}').from_pretrained(
    name, dtype=torch.float32
  )
  if kind == 'CausalLM':
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, 'left'
    model.generation_config.eos_token_id = None
  features = (
    kind == 'SpeechSeq2Seq' and transformers.AutoFeatureExtractor.from_pretrained(name)
  )

  @torch.inference_mode()
  def Answer(lines):
    if features:
      from scipy import signal

      samples, rate = soundfile.read(lines[0])
      samples = signal.resample_poly(samples, 16000, rate)
      given = features(samples, sampling_rate=16000, return_tensors='pt')
      ids = model.generate(**given, language='en')
      return [x.strip() for x in tokenizer.batch_decode(ids, skip_special_tokens=True)]
    given = tokenizer(lines, return_tensors='pt', padding=True)
    ids = model.generate(**given, max_new_tokens=_NEW, do_sample=False)
    if kind == 'CausalLM':
      return tokenizer.batch_decode(ids[:, -_NEW:])
    return tokenizer.batch_decode(ids, skip_special_tokens=True)

  block = torch.ones(1 << 27)
  seconds = min(_Timed(block.sum)[0] for _ in range(5))
  size = 4 * model.num_parameters()
  return cases, Answer, {'least_seconds': _NEW * size * seconds / block.nbytes}


def _Timed(fn, *args):
  start = time.perf_counter()
  result = fn(*args)
  return time.perf_counter() - start, result


def _Work(name, kind):
  with tempfile.TemporaryDirectory() as folder:
    is_peer = kind == 'transformers'
    cases, answer, about = (
      _Transformers(name) if is_peer else _Lingo(name, kind, folder)
    )
    print(json.dumps([list(cases), about]), flush=True)
    for line in sys.stdin:
      print(json.dumps(_Timed(answer, cases[line.strip()])), flush=True)


def _Ask(worker, line):
  print(line, file=worker.stdin, flush=True)
  time.sleep(0.3)  # For the threads of the one before to rest.
  return json.loads(worker.stdout.readline())


def Main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('models', nargs='*', default=_MODELS)
  parser.add_argument('--peer', help='a Python that has transformers')
  parser.add_argument('--turns', type=int, default=3)
  parser.add_argument('--runner', help=argparse.SUPPRESS)
  args = parser.parse_args()
  if args.runner:
    return _Work(args.models[0], args.runner)
  for name in args.models:
    workers = {}
    for kind in 'transformers', 'lingo', 'ctranslate2', 'ctranslate2-int8':
      python = args.peer if kind == 'transformers' else sys.executable
      pipes = {'stdin': subprocess.PIPE, 'stdout': subprocess.PIPE, 'text': True}
      workers[kind] = subprocess.Popen(
        [python, __file__, name, f'--runner={kind}'], **pipes
      )
      cases, about = json.loads(workers[kind].stdout.readline())
      print(name, kind, about)
    for case in cases:
      turns = [
        {k: _Ask(x, case) for k, x in workers.items()} for _ in range(1 + args.turns)
      ]
      for kind, (first, texts) in turns[0].items():
        seconds = statistics.median(turn[kind][0] for turn in turns[1:])
        same = sum(map(str.__eq__, texts, turns[0]['transformers'][1]))
        print(
          f'  {case:11} {kind:17} {seconds:.2f} s (first {first:.2f}); {same} of '
          f"{len(texts)} texts are transformers'",
          flush=True,
        )
    for worker in workers.values():
      worker.communicate()


if __name__ == '__main__':
  Main()
