"""An ordinary PyTorch training script, to try `python -m tensortally` on. It learns random tokens."""

import torch
from torch import nn

VOCABULARY, WIDTH, LENGTH, BATCH = 1000, 128, 256, 4

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(WIDTH, nhead=4, dim_feedforward=4 * WIDTH, batch_first=True)
model = nn.Sequential()
model.add_module("embedding", nn.Embedding(VOCABULARY, WIDTH))
model.add_module("encoder", nn.TransformerEncoder(layer, num_layers=8))
model.add_module("head", nn.Linear(WIDTH, VOCABULARY))
optimizer = torch.optim.AdamW(model.parameters())

for step in range(1, 5):
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.6f}")
