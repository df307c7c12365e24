"""The same GPT in plain PyTorch, with fused attention and a fused AdamW."""

import sys

import torch
from torch import nn
from torch.nn import functional

from steps import protocol


class Block(nn.Module):
  def __init__(self, case: protocol.Gpt):
    super().__init__()
    self.case, width = case, case.width
    self.norms = nn.ModuleList(nn.LayerNorm(width, bias=False) for _ in range(2))
    shapes = (1, 3), (1, 1), (1, 4), (4, 1)
    self.qkv, self.post, self.up, self.down = (
      nn.Linear(m * width, n * width, bias=False) for m, n in shapes
    )

  def forward(self, x):
    case = self.case
    heads = self.qkv(self.norms[0](x)).view(case.batch, case.length, 3, case.heads, -1)
    mixed = functional.scaled_dot_product_attention(
      *heads.permute(2, 0, 3, 1, 4), dropout_p=case.dropout, is_causal=True
    )
    x = x + functional.dropout(
      self.post(mixed.transpose(1, 2).flatten(2)), case.dropout
    )
    hidden = functional.gelu(self.up(self.norms[1](x)))
    return x + functional.dropout(self.down(hidden), case.dropout)


class Gpt(nn.Module):
  def __init__(self, case: protocol.Gpt):
    super().__init__()
    self.dropout = case.dropout
    self.table = nn.Parameter(0.02 * torch.randn(case.vocab, case.width))
    self.positions = nn.Parameter(0.02 * torch.randn(case.length, case.width))
    blocks = (Block(case) for _ in range(case.layers))
    self.stack = nn.Sequential(*blocks, nn.LayerNorm(case.width, bias=False))

  def forward(self, ids, labels):
    x = functional.dropout(
      functional.embedding(ids, self.table) + self.positions, self.dropout
    )
    return functional.cross_entropy(
      (self.stack(x) @ self.table.T).flatten(0, 1), labels.flatten()
    )


def Main(case: protocol.Gpt, variant: str) -> None:
  protocol.TuneAllocator()
  model, tokens = Gpt(case), torch.tensor(case.Tokens())
  ids, labels = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
  optimizer = torch.optim.AdamW(
    model.parameters(), 1e-3, (0.9, 0.99), weight_decay=0.1, fused=True
  )
  forward = torch.compile(model) if variant == 'compiled' else model

  def Step():
    optimizer.zero_grad()
    loss = forward(ids, labels)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
    return loss.item()

  protocol.Serve(Step, sum(p.numel() for p in model.parameters()))


if __name__ == '__main__':
  Main(protocol.CASES[sys.argv[1]], sys.argv[2])
