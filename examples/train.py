"""Train a small language model on a text file, with crossent's loss and with PyTorch's.

python examples/train.py [FILE]     writes training.png

Without FILE, it first writes source.txt from a Markov chain whose entropy is known. No model can
beat that entropy on new text, and the loss falls toward it as the KL falls toward 0.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
import torch.nn.functional as F

import crossent
from crossent.torch import linear_cross_entropy

STEPS, BATCH, CONTEXT = 300, 32, 32


def write_source(path, words=100, length=400_000):
    """Write a text of made-up words, and return the entropy per word of its source."""
    random = np.random.default_rng(0)
    transitions = random.dirichlet(np.full(words, 0.05), words)
    thresholds, word, text = transitions.cumsum(1), 0, []
    for draw in random.random(length):
        word = thresholds[word].searchsorted(draw)
        text.append(f"w{word}")
    path.write_text(" ".join(text))
    long_run = np.linalg.matrix_power(transitions, 1000)[0]
    return crossent.conditional_entropy(long_run[:, None] * transitions)


def read_words(file=None):
    """Each word's number, and the entropy of the source if that is known."""
    path = Path(file or "source.txt")
    entropy = None if file else write_source(path)
    _, numbers = np.unique(path.read_text("utf-8").split(), return_inverse=True)
    return torch.from_numpy(numbers), entropy


class Model(torch.nn.Module):
    """It returns hidden states, and leaves the output layer to the loss."""

    def __init__(self, words, width):
        super().__init__()
        self.embedding = torch.nn.Embedding(words, width)
        self.memory = torch.nn.GRU(width, width, batch_first=True)
        self.output = torch.nn.Linear(width, words, bias=False)

    def forward(self, tokens):
        embedded = self.embedding(tokens)
        return embedded + self.memory(embedded)[0]


def train(words, loss, width=64, steps=STEPS):
    """A trained model, and its loss at each step."""
    torch.manual_seed(0)
    model, curve = Model(int(words.max()) + 1, width), []
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    windows = words.unfold(0, CONTEXT + 1, CONTEXT)
    for _ in range(steps):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        value = loss(model, batch[:, :-1], batch[:, 1:])
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        schedule.step()
        curve.append(value.item())
    return model, curve


def our_loss(model, tokens, target):
    return linear_cross_entropy(model(tokens), model.output.weight, target)


def pytorch_loss(model, tokens, target):
    return F.cross_entropy(model.output(model(tokens)).mT, target)


def plot(ours, theirs, floor, label, path):
    _, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.plot(ours, label="crossent", linewidth=2.5)
    axes.plot(theirs, label="PyTorch", linestyle=":", color="orange")
    if floor:
        axes.axhline(floor, color="grey", label=f"entropy of the source, {floor:.3f} nats")
    axes.set(xlabel="step", ylabel=f"{label}, nats per word", ylim=(0, None))
    axes.legend()
    plt.savefig(path)
    gap = np.abs(np.subtract(ours, theirs)).max()
    print(f"{label} fell from {ours[0]:.3f} to {np.mean(ours[-10:]):.3f} nats; see {path}.")
    print(f"PyTorch's curve differs by at most {gap:.1e} nats.")


if __name__ == "__main__":
    words, entropy = read_words(*sys.argv[1:])
    curves = [train(words, loss)[1] for loss in (our_loss, pytorch_loss)]
    plot(*curves, entropy, "Cross-entropy", "training.png")
