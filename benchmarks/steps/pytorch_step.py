"""The cases in plain PyTorch, with fused attention and a fused AdamW."""

import sys

import torch
from torch import nn
from torch.nn import functional

from steps import protocol


class Attention(nn.Module):
  def __init__(self, case, is_causal=False, bias=False, dropout=0.0):
    super().__init__()
    self.case, self.is_causal, self.dropout = case, is_causal, dropout
    self.norm = nn.LayerNorm(case.width, bias=bias)
    self.qkv = nn.Linear(case.width, 3 * case.width, bias=False)
    self.post = nn.Linear(case.width, case.width, bias=False)

  def Heads(self, x):
    case = self.case
    heads = x.view(case.batch, case.length, -1, case.heads, case.width // case.heads)
    return heads.permute(2, 0, 3, 1, 4).unbind()

  def forward(self, x, source=None):
    if source is None:
      heads = self.Heads(self.qkv(self.norm(x)))
    else:
      query, rest = self.qkv.weight.split([self.case.width, 2 * self.case.width])
      heads = self.Heads(self.norm(x) @ query.T) + self.Heads(source @ rest.T)
    mixed = functional.scaled_dot_product_attention(
      *heads, dropout_p=self.dropout, is_causal=self.is_causal
    )
    out = self.post(mixed.transpose(1, 2).flatten(2))
    return x + functional.dropout(out, self.case.dropout)


class FeedForward(nn.Module):
  def __init__(self, case, hidden, activation, bias):
    super().__init__()
    self.branch = nn.Sequential(
      nn.LayerNorm(case.width, bias=bias),
      nn.Linear(case.width, hidden, bias=bias),
      activation,
      nn.Linear(hidden, case.width, bias=bias),
      nn.Dropout(case.dropout),
    )

  def forward(self, x):
    return x + self.branch(x)


class Gpt(nn.Module):
  def __init__(self, case: protocol.Gpt):
    super().__init__()
    self.dropout = case.dropout
    self.table = nn.Parameter(0.02 * torch.randn(case.vocab, case.width))
    self.positions = nn.Parameter(0.02 * torch.randn(case.length, case.width))
    self.stack = nn.Sequential()
    for _ in range(case.layers):
      self.stack.append(Attention(case, is_causal=True, dropout=case.dropout))
      self.stack.append(FeedForward(case, 4 * case.width, nn.GELU(), bias=False))
    self.stack.append(nn.LayerNorm(case.width, bias=False))
    tokens = torch.tensor(case.Tokens())
    self.batch = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()

  def forward(self, ids, labels):
    x = functional.dropout(
      functional.embedding(ids, self.table) + self.positions, self.dropout
    )
    return functional.cross_entropy(
      (self.stack(x) @ self.table.T).flatten(0, 1), labels.flatten()
    )


class Translator(nn.Module):
  def __init__(self, case: protocol.Translator):
    super().__init__()
    self.case, self.positions = case, torch.tensor(case.Positions())
    self.table = nn.Parameter(case.width**-0.5 * torch.randn(case.vocab, case.width))
    self.encoder, self.decoder = nn.Sequential(), nn.ModuleList()
    for _ in range(case.layers):
      first, second = (FeedForward(case, case.hidden, nn.ReLU(), True) for _ in 'ed')
      self.encoder.extend([Attention(case, bias=True), first])
      own, cross = (Attention(case, is_causal, True) for is_causal in (True, False))
      self.decoder.append(nn.ModuleList([own, cross, second]))
    self.encoder.append(nn.LayerNorm(case.width))
    self.norm = nn.LayerNorm(case.width)
    self.batch = torch.tensor(case.Tokens()).unbind()

  def Embed(self, ids):
    x = functional.embedding(ids, self.table) * self.case.width**0.5
    return functional.dropout(x + self.positions, self.case.dropout)

  def forward(self, source, ids, labels):
    encoded, x = self.encoder(self.Embed(source)), self.Embed(ids)
    for own, cross, feed_forward in self.decoder:
      x = feed_forward(cross(own(x), encoded))
    logits = (self.norm(x) @ self.table.T).flatten(0, 1)
    return functional.cross_entropy(logits, labels.flatten(), label_smoothing=0.1)


class ConvNet(nn.Module):
  def __init__(self, case: protocol.ConvNet):
    super().__init__()
    parts = []
    for before, after in zip((1, *case.channels), case.channels, strict=False):
      parts += [nn.Conv2d(before, after, 3, padding=1, bias=False)]
      parts += [nn.BatchNorm2d(after, 1e-3), nn.ReLU(), nn.MaxPool2d(2)]
    self.stack = nn.Sequential(
      *parts[:-1],
      nn.Flatten(),
      nn.Dropout(case.dropout),
      nn.Linear(7 * 7 * case.channels[-1], case.hidden),
      nn.ReLU(),
      nn.Linear(case.hidden, 10),
    ).to(memory_format=torch.channels_last)
    self.batch = tuple(map(torch.tensor, case.Examples()))

  def forward(self, images, labels):
    logits = self.stack((images / 127.5 - 1).permute(0, 3, 1, 2))
    return functional.cross_entropy(logits, labels, label_smoothing=0.05)


def Main(case, variant: str) -> None:
  if variant != 'untuned':
    protocol.TuneAllocator()
  torch.set_flush_denormal(True)  # As TensorFlow does.
  model = globals()[type(case).__name__](case)
  decay = 0.1 if isinstance(model, Gpt) else 0.0
  optimizer = torch.optim.AdamW(
    model.parameters(), 1e-3, (0.9, 0.99), weight_decay=decay, fused=True
  )
  forward = torch.compile(model) if variant == 'compiled' else model

  def Step():
    optimizer.zero_grad()
    loss = forward(*model.batch)
    loss.backward()
    if not isinstance(model, ConvNet):
      nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
    return loss.item()

  protocol.Serve(Step, sum(p.numel() for p in model.parameters()))


if __name__ == '__main__':
  Main(protocol.CASES[sys.argv[1]], sys.argv[2])
