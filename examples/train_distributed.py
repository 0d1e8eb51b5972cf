"""Train on several processes whose batches hold very different numbers of tokens.

torchrun --nproc-per-node 2 examples/train_distributed.py

With `group=`, the weights end as those of one process that saw all the batches. Without it, each
rank takes its own mean, and a token counts for more where its rank has fewer.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

from crossent.torch import linear_cross_entropy

VOCABULARY, WIDTH, STEPS = 100, 32, 40


class Model(torch.nn.Module):
    """The loss is computed in `forward`, where FSDP would also have the weights unsharded."""

    def __init__(self, loss):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.output = torch.nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.loss = loss

    def forward(self, tokens, target):
        return self.loss(self.embedding(tokens), self.output.weight, target)


def batch(step, rank):
    """Each word is followed by the next. The first rank's batch is nearly all padding."""
    tokens = torch.randint(VOCABULARY, (256,), generator=torch.manual_seed(1000 * step + rank))
    target = (tokens + 1) % VOCABULARY
    if rank == 0:
        target[16:] = -100
    return tokens, target


def train(model, ranks, log=False):
    """The weights after training on the batches of these ranks."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    for step in range(1, STEPS + 1):
        tokens, target = map(torch.cat, zip(*[batch(step, rank) for rank in ranks], strict=True))
        loss = model(tokens, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if log and (step == 1 or step % 10 == 0):
            print(f"step {step:2}  loss {loss.item():.3f}")
    return torch.nn.utils.parameters_to_vector(model.parameters())


def global_mean_loss(hidden, weight, target):
    return linear_cross_entropy(hidden, weight, target, group=dist.group.WORLD)


def pytorch_loss(hidden, weight, target):
    return F.cross_entropy(F.linear(hidden, weight), target)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    with_group = train(DistributedDataParallel(Model(global_mean_loss)), [rank], log=rank == 0)
    without_group = train(DistributedDataParallel(Model(linear_cross_entropy)), [rank])
    if rank == 0:
        single_process = train(Model(pytorch_loss), range(dist.get_world_size()))
        for name, weights in [("With", with_group), ("Without", without_group)]:
            gap = (weights - single_process).abs().max()
            print(f"{name} group=, the weights differ from one process's by at most {gap:.1e}.")
    dist.barrier()
    dist.destroy_process_group()
