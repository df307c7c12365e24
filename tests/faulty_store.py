"""Stands between a client and an S3 server on loopback, and misbehaves as it is told.

python faulty_store.py PORT SERVER_PORT FOLDER

FOLDER/rules.json is a list of [regex of `METHOD /path`, fault, number]. A fault is `fail`
or `cut` (the first so many times for each request), `slow` (seconds), `hang`, or `page`
(keys at a time). Each fault that is injected adds a line to FOLDER/injected.
"""

import collections
import http.client
import http.server
import json
import pathlib
import re
import sys
import threading
import time

import botocore.auth
import botocore.awsrequest
import botocore.session

port, server_port, folder = (
  int(sys.argv[1]),
  int(sys.argv[2]),
  pathlib.Path(sys.argv[3]),
)
seen = collections.Counter()


class Handler(http.server.BaseHTTPRequestHandler):
  protocol_version = 'HTTP/1.1'

  def Faults(self):
    request, faults = f'{self.command} {self.path}', {}
    for pattern, fault, number in json.loads((folder / 'rules.json').read_text()):
      if re.search(pattern, request):
        seen[pattern, fault, request] += 1
        if fault not in ('fail', 'cut') or seen[pattern, fault, request] <= number:
          faults[fault] = number
          with (folder / 'injected').open('a') as file:
            file.write(f'{fault} {request}\n')
    return faults

  def Reply(self, status, headers, body, cut=False):
    self.send_response(status)
    for name, value in headers.items():
      if name.lower() not in ('transfer-encoding', 'content-length'):
        self.send_header(name, value)
    is_head = self.command == 'HEAD'
    self.send_header(
      'Content-Length', headers.get('Content-Length', 0) if is_head else len(body)
    )
    self.end_headers()
    self.wfile.write(body[: len(body) // 2] if cut else body)
    self.close_connection = cut

  def Forward(self):
    body = self.rfile.read(int(self.headers.get('Content-Length', 0)))
    faults, path, headers = self.Faults(), self.path, dict(self.headers)
    if 'hang' in faults:
      threading.Event().wait()
    time.sleep(faults.get('slow', 0))
    if 'fail' in faults:
      return self.Reply(
        503, {}, b'<Error><Code>SlowDown</Code></Error>' * (self.command != 'HEAD')
      )
    if 'page' in faults and 'max-keys' not in path:
      path += f'&max-keys={faults["page"]}'
      request = botocore.awsrequest.AWSRequest(
        'GET', f'http://127.0.0.1:{server_port}{path}'
      )
      credentials = botocore.session.get_session().get_credentials()
      botocore.auth.S3SigV4Auth(credentials, 's3', 'us-east-1').add_auth(request)
      headers = dict(request.headers)
    headers.pop('Expect', None)
    server = http.client.HTTPConnection('127.0.0.1', server_port)
    server.request(self.command, path, body, headers)
    reply = server.getresponse()
    self.Reply(reply.status, reply.headers, reply.read(), 'cut' in faults)
    server.close()

  do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = Forward

  def log_message(self, *_):
    pass


http.server.ThreadingHTTPServer(('127.0.0.1', port), Handler).serve_forever()
