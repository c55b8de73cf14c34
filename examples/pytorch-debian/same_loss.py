"""Trains a small model on the CPU with two builds of PyTorch, and fails if their losses differ.

    python same_loss.py OTHER_PYTHON

Run it in the environment that has gpuwheel's wheel, and name the Python of one that has the published wheel.
"""

import json
import subprocess
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

# The two builds use different BLAS libraries, which add in a different order.
TOLERANCES = {"float32": 1e-4, "float64": 1e-10}
EPOCHS = 5


def train(dtype: torch.dtype) -> list[float]:
    """The loss at each step, for the task of saying which quarter of an image is brightest."""
    torch.set_default_dtype(dtype)
    torch.manual_seed(0)
    images, labels = torch.rand(256, 4, 8, 8), torch.randint(4, (256,))
    images[range(256), labels] += 0.2
    images = images.reshape(256, 2, 2, 8, 8).transpose(2, 3).reshape(256, 1, 16, 16)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.GELU(),
        nn.AvgPool2d(2),
        nn.Flatten(2),
        nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True),
        nn.Flatten(),
        nn.Linear(128, 4),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses = []
    for _ in range(EPOCHS):
        for batch, wanted in DataLoader(TensorDataset(images, labels), batch_size=32, num_workers=1):
            loss = nn.functional.cross_entropy(model(batch), wanted)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def main(other_python: str) -> None:
    ours = {name: train(getattr(torch, name)) for name in TOLERANCES}
    if other_python == "--report":
        print(json.dumps([torch.__file__, ours]))
        return
    location, theirs = json.loads(subprocess.check_output([other_python, __file__, "--report"]))
    if location == torch.__file__:
        sys.exit(f"Both Pythons use {location}. Name the Python of another environment.")
    for name, tolerance in TOLERANCES.items():
        first, *_, last = ours[name]
        gap = float((torch.tensor(ours[name]) - torch.tensor(theirs[name])).abs().max())
        print(f"{name}: the loss went from {first:.6f} to {last:.6f}, within {gap:.0e} of the other build's")
        if not gap <= tolerance or not last < first / 2:
            sys.exit(f"Expected the loss to halve, and a difference of at most {tolerance}.")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
