"""`token_stats` and `distillation_loss` against their definitions."""

from math import inf

import pytest
import torch
import torch.nn.functional as F
from training import assert_same, js, kl, labels, random, with_gradients

from crossent import CrossentError
from crossent.torch import Head, TopK, distillation_loss, token_stats

CLASSES = 75
TARGET = labels(CLASSES, 3, 7)
KEPT = TARGET != -100
STUDENT, TEACHER = (random(3, 7, 6), random(CLASSES, 6)), (random(3, 7, 9), random(CLASSES, 9))


def tiled(hidden, weight):
    return Head(hidden, weight, tile_bytes=4 * 8 * CLASSES)


def directed(direction, teacher, student):
    if direction == "js":
        return js(teacher, student, 0.5)
    return kl(teacher, student) if direction == "forward" else kl(student, teacher)


@pytest.mark.parametrize("direction", ["forward", "reverse", "js"])
@pytest.mark.parametrize(
    ("student", "teacher"), [(F.linear, F.linear), (tiled, tiled), (F.linear, tiled)]
)
def test_token_stats(backend, student, teacher, direction):
    def ours(h, w, th, tw):
        return torch.stack(
            token_stats(student(h, w), TARGET, teacher=teacher(th, tw), direction=direction)
        )

    def theirs(h, w, th, tw):
        z = F.linear(h, w)
        nll = F.cross_entropy(z.mT, TARGET, reduction="none")
        entropy = torch.distributions.Categorical(logits=z).entropy()
        return KEPT * torch.stack(
            [nll, entropy, z.logsumexp(-1), directed(direction, F.linear(th, tw), z)]
        )

    assert_same(ours, theirs, *STUDENT, *TEACHER)


def test_token_stats_without_target_or_teacher_and_with_masked_logits(backend):
    z = torch.tensor([[0.0, 0.0, -inf]], dtype=torch.float64)
    stats = token_stats(z)
    assert (stats.nll, stats.kl, stats.entropy) == (None, None, stats.logsumexp)
    _, gradient = with_gradients(lambda z: token_stats(z).entropy, z)
    assert gradient.abs().max() < 1e-15


@pytest.mark.parametrize("direction", ["forward", "reverse", "js"])
@pytest.mark.parametrize("logits", [F.linear, tiled])
def test_distillation(backend, logits, direction):
    def ours(h, w, th, tw):
        options = {"temperature": 2.5, "direction": direction, "hard_weight": 0.3}
        return distillation_loss(logits(h, w), teacher=logits(th, tw), target=TARGET, **options)

    def theirs(h, w, th, tw):
        z, soft = F.linear(h, w), F.linear(th, tw).detach()
        divergence = directed(direction, soft / 2.5, z / 2.5)[KEPT].mean()
        return 0.7 * 2.5**2 * divergence + 0.3 * F.cross_entropy(z.mT, TARGET)

    assert_same(ours, theirs, *STUDENT, *TEACHER)


@pytest.mark.parametrize("temperature", [1, 2])
@pytest.mark.parametrize("direction", ["forward", "reverse", "js"])
@pytest.mark.parametrize("logits", [F.linear, tiled])
def test_a_stored_teacher_pools_what_it_does_not_list(backend, logits, direction, temperature):
    teacher = F.linear(*TEACHER).log_softmax(-1)
    top = TopK(*teacher.topk(5))
    options = {"temperature": temperature, "direction": direction, "reduction": "none"}

    def pooled(z):
        rest = z.scatter(-1, top.indices, -inf).logsumexp(-1, keepdim=True)
        return torch.cat([z.gather(-1, top.indices), rest], -1) / temperature

    assert_same(
        lambda h, w: distillation_loss(logits(h, w), teacher=top, **options),
        lambda h, w: temperature**2 * directed(direction, pooled(teacher), pooled(F.linear(h, w))),
        *STUDENT,
    )
    assert_same(
        lambda h, w: distillation_loss(
            logits(h, w), teacher=TopK(*teacher.topk(CLASSES)), **options
        ),
        lambda h, w: distillation_loss(logits(h, w), teacher=teacher, **options),
        *STUDENT,
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "js"])
def test_a_remainder_lost_to_rounding_is_not_overstated(direction):
    z = torch.tensor([[40.0, 0, 0, 0]])
    stored = TopK(*z.log_softmax(-1).topk(2))
    assert distillation_loss(z, teacher=stored, temperature=4, direction=direction) < 1e-9


@pytest.mark.parametrize("logits", [F.linear, tiled])
def test_a_teacher_from_inference_mode(logits):
    with torch.inference_mode():
        teacher = logits(TEACHER[0] + 0, TEACHER[1])
    assert_same(
        lambda h, w: distillation_loss(logits(h, w), teacher=teacher),
        lambda h, w: kl(F.linear(*TEACHER), F.linear(h, w)).mean(),
        *STUDENT,
    )


def test_a_model_is_exactly_itself(backend):
    assert distillation_loss(tiled(*STUDENT), teacher=tiled(*STUDENT), temperature=3) == 0


@pytest.mark.parametrize("logits", [F.linear, tiled])
@pytest.mark.parametrize("padding", [(0, 5), (5, 0), (3, 8)])
def test_padding_is_left_out_of_both_sides(logits, padding):
    def padded(hidden, weight, rows):
        return logits(hidden, F.pad(weight, (0, 0, 0, rows), value=9))

    def ours(h, w, th, tw):
        student, teacher = padded(h, w, padding[0]), padded(th, tw, padding[1])
        loss = distillation_loss(student, teacher=teacher, target=TARGET, vocab_size=CLASSES)
        return loss + token_stats(student, teacher=teacher, vocab_size=CLASSES).kl

    def theirs(h, w, th, tw):
        z, teacher = F.linear(h, w), F.linear(th, tw)
        loss = kl(teacher.detach(), z)[KEPT].mean() + F.cross_entropy(z.mT, TARGET)
        return loss / 2 + kl(teacher, z)

    assert_same(ours, theirs, *STUDENT, *TEACHER)


Z = F.linear(*STUDENT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": Z[..., :-1]}, "teacher's logits have shape"),
        ({"teacher": Z, "temperature": 0}, "temperature"),
        ({"teacher": Z, "direction": "back"}, "direction"),
        ({"teacher": Z, "direction": "js", "beta": 0}, "direction='forward'"),
        ({"teacher": Z, "direction": "js", "beta": 1.0}, "above 0 and below 1"),
        ({"teacher": Z, "beta": 0.1}, "applies to direction='js'"),
        ({"teacher": Z[..., :-1]}, "pass vocab_size=74"),
        ({"teacher": Z[..., :-1], "vocab_size": 75}, "pass vocab_size=74"),
        ({"teacher": Z, "vocab_size": 76}, "from 1 to the model's 75"),
        ({"teacher": Z, "hard_weight": 0.5}, "pass target="),
        ({"teacher": TopK(*(Z + 9).topk(3))}, "log_softmax before topk"),
        ({"teacher": TopK(*Z.topk(3)[::-1])}, "log-probabilities and then integer indices"),
        ({"teacher": TopK(Z[..., :2] - 50, torch.ones(3, 7, 2).long())}, "distinct outcomes"),
        ({"teacher": TopK(Z[..., :1] - 50, torch.full((3, 7, 1), CLASSES))}, "below 75"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(CrossentError, match=message):
        distillation_loss(Z, **options)
