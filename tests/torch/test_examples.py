"""The training examples learn, and their curves are those of PyTorch's losses."""

import importlib
import math
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")


def test_training_nears_the_entropy_and_distillation_nears_the_teacher(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)
    train, distil = map(importlib.import_module, ["train", "distil"])
    words, entropy = train.read_words()

    teacher, ours = train.train(words, train.crossent_loss, steps=60)
    _, theirs = train.train(words, train.pytorch_loss, steps=60)
    assert ours == pytest.approx(theirs, abs=1e-4)
    assert entropy < sum(ours[-10:]) / 10 < entropy + 0.4 < ours[0] - 2
    train.plot(ours, theirs, entropy, "Cross-entropy", "training.png")
    assert (tmp_path / "training.png").read_bytes().startswith(b"\x89PNG")

    losses = distil.losses_for(teacher.requires_grad_(False))
    ours, theirs = (train.train(words, loss, width=32, steps=40)[1] for loss in losses)
    assert ours == pytest.approx(theirs, abs=1e-4)
    assert ours[-1] < ours[0] / 3


def test_training_nears_what_dpo_and_grpo_reward(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    losses, rewards = (list(importlib.import_module(name).train()) for name in ["dpo", "grpo"])
    assert losses[0] == pytest.approx(math.log(2))
    assert losses[-1] < 0.3
    assert rewards[0] < 0.6 < 0.85 < rewards[-1]
