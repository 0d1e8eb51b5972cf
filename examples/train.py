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


def write_source(path, vocabulary=100, length=400_000):
    """Write a text of made-up words, and return the entropy per word of its source."""
    random = np.random.default_rng(0)
    transitions = random.dirichlet(np.full(vocabulary, 0.05), vocabulary)
    cumulative, word, text = transitions.cumsum(1), 0, []
    for draw in random.random(length):
        word = cumulative[word].searchsorted(draw)
        text.append(f"w{word}")
    path.write_text(" ".join(text))
    stationary = np.linalg.matrix_power(transitions, 1000)[0]
    return crossent.conditional_entropy(stationary[:, None] * transitions)


def read_words(file=None):
    """The text as word ids, and the entropy of the source if that is known."""
    path = Path(file or "source.txt")
    entropy = None if file else write_source(path)
    _, ids = np.unique(path.read_text("utf-8").split(), return_inverse=True)
    return torch.from_numpy(ids), entropy


class Model(torch.nn.Module):
    """A GRU that returns hidden states, and leaves the output layer to the loss."""

    def __init__(self, vocabulary, width):
        super().__init__()
        self.embedding = torch.nn.Embedding(vocabulary, width)
        self.gru = torch.nn.GRU(width, width, batch_first=True)
        self.output = torch.nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens):
        embedded = self.embedding(tokens)
        return embedded + self.gru(embedded)[0]


def train(words, loss, width=64, steps=STEPS):
    """A trained model, and its loss at each step."""
    torch.manual_seed(0)
    model, curve = Model(int(words.max()) + 1, width), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    windows = words.unfold(0, CONTEXT + 1, CONTEXT)
    for _ in range(steps):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        value = loss(model, batch[:, :-1], batch[:, 1:])
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        schedule.step()
        curve.append(value.item())
    return model, curve


def crossent_loss(model, tokens, target):
    return linear_cross_entropy(model(tokens), model.output.weight, target)


def pytorch_loss(model, tokens, target):
    return F.cross_entropy(model.output(model(tokens)).mT, target)


def plot(ours, theirs, entropy, label, path):
    _, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.plot(ours, label="crossent", linewidth=2.5)
    axes.plot(theirs, label="PyTorch", linestyle=":", color="orange")
    if entropy:
        axes.axhline(entropy, color="grey", label=f"entropy of the source, {entropy:.3f} nats")
    axes.set(xlabel="step", ylabel=f"{label}, nats per word", ylim=(0, None))
    axes.legend()
    plt.savefig(path)
    gap = np.abs(np.subtract(ours, theirs)).max()
    print(f"{label} fell from {ours[0]:.3f} to {np.mean(ours[-10:]):.3f} nats; see {path}.")
    print(f"PyTorch's curve differs by at most {gap:.1e} nats.")


if __name__ == "__main__":
    words, entropy = read_words(*sys.argv[1:])
    curves = [train(words, loss)[1] for loss in (crossent_loss, pytorch_loss)]
    plot(*curves, entropy, "Cross-entropy", "training.png")
