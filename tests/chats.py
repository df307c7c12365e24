"""Conversations and prompts that lingo and its peers are both given."""


def Turns(*texts):
  roles = ('user', 'assistant')
  return [{'role': roles[i % 2], 'content': text} for i, text in enumerate(texts)]


QUESTION = Turns('What is the capital of France?')
CONVERSATIONS = [
  Turns('Hi!', 'Hello.', 'Two lattes, please.', 'That is $12.50.'),
  [{'role': 'system', 'content': 'Be brief.'}, *Turns(' naïve 日本 ', '\n  x = 1\n')],
  Turns("I'll take  3", ' 42 it is 🙂'),
]
PAIRS = [
  {'prompt': 'A colour?', 'chosen': 'Blue.', 'rejected': 'I cannot say, sorry.'},
  {'prompt': '2 + 2?', 'chosen': 'It is four.', 'rejected': '5'},
  {'prompt': 'Hi', 'chosen': 'Hello there!', 'rejected': 'Hello.'},
]
# TRL also counts what follows the end of a turn, so this has nothing there.
UNSPACED_TEMPLATE = (
  "{% for m in messages %}<|im_start|>{{ m['role'] }}: {{ m['content'] }}<|im_end|>"
  '{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant: {% endif %}'
)
T5_PROMPT = 'translate English to German: The house is wonderful.'
