"""The harness's own command, with `--model lingo` among its models."""

from lingo import errors

if __name__ == '__main__':
  errors.ImportExtra('lm_eval.__main__', 'harness').cli_evaluate()
