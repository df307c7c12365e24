"""Loads `lingo serve` on loopback: tokens a second by clients, and memory by round.

python benchmarks/serving.py --pretrained=distilbert/distilgpt2
"""

import concurrent.futures
import os
import pathlib
import re
import subprocess
import sys
import time

import measuring
import openai

_NEW = 64


def Main():
  command = [*measuring.LINGO, 'serve', '--port=0', *sys.argv[1:]]
  environment = {k: x for k, x in os.environ.items() if k != 'LINGO_API_KEY'}
  with subprocess.Popen(
    command, stderr=subprocess.PIPE, text=True, env=environment
  ) as server:
    try:
      url = next(x for x in server.stderr if x.startswith('Serving')).split()[-1]
      http = openai.DefaultHttpxClient(trust_env=False)
      client = openai.OpenAI(base_url=f'{url}/v1', api_key='none', http_client=http)

      def Ask(i):
        prompt = f'Chapter {i}. It was a dark and stormy night, and the rain fell on'
        try:
          client.completions.create(model='', prompt=prompt, max_tokens=-i)
        except openai.BadRequestError:
          reply = client.completions.create(
            model='', prompt=prompt, max_tokens=_NEW, seed=i
          )
        return reply.usage.completion_tokens

      for clients in 1, 16, 1, 16, 1, 16, 16, 16:
        with concurrent.futures.ThreadPoolExecutor(clients) as pool:
          start = time.perf_counter()
          tokens = sum(pool.map(Ask, range(2 * clients)))
          rate = tokens / (time.perf_counter() - start)
        status = pathlib.Path(f'/proc/{server.pid}/status').read_text()
        mebibytes = int(re.search(r'VmRSS:\s*(\d+)', status)[1]) // 1024
        print(
          f'{clients:2} clients: {rate:.0f} tokens/s; {mebibytes:,} MiB', flush=True
        )
    finally:
      server.terminate()


if __name__ == '__main__':
  Main()
