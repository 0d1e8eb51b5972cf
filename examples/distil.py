"""Distil the model of train.py into one half as wide, with crossent's loss and with PyTorch's.

python examples/distil.py [FILE]     writes distillation.png
"""

import sys

import torch.nn.functional as F
from train import crossent_loss, plot, read_words, train

from crossent.torch import Head, distillation_loss


def losses_for(teacher):
    def crossent_kl(student, tokens, target):
        heads = [Head(model(tokens), model.output.weight) for model in (student, teacher)]
        return distillation_loss(heads[0], teacher=heads[1])

    def pytorch_kl(student, tokens, target):
        log_probs = [model.output(model(tokens)).log_softmax(-1) for model in (student, teacher)]
        return F.kl_div(*log_probs, reduction="sum", log_target=True) / tokens.numel()

    return crossent_kl, pytorch_kl


if __name__ == "__main__":
    words, _ = read_words(*sys.argv[1:])
    teacher = train(words, crossent_loss)[0].requires_grad_(False)
    curves = [train(words, loss, width=32)[1] for loss in losses_for(teacher)]
    plot(*curves, None, "KL to the teacher", "distillation.png")
