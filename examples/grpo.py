"""Group relative policy optimisation on `token_stats`: a tiny model learns to earn a reward.

python examples/grpo.py
"""

import copy

import torch
from dpo import log_probs, tiny_model


def grpo_loss(model, reference, advantages, *batch, old=None, beta=0.04, epsilon=0.2):
    """`old` has the log-probabilities under the model that sampled, if it has since changed."""
    new, mask = log_probs(model, *batch), batch[-1][:, 1:]
    with torch.no_grad():
        expected = log_probs(reference, *batch)
    ratio = torch.exp(new - (new.detach() if old is None else old))
    clipped = ratio.clamp(1 - epsilon, 1 + epsilon)
    gain = torch.minimum(ratio * advantages[:, None], clipped * advantages[:, None])
    kl = torch.expm1(expected - new) - (expected - new)
    return ((beta * kl - gain) * mask).sum() / mask.sum()


def train(steps=30, group=8):
    """The reward is the share of even tokens."""
    model = tiny_model()
    reference, optimiser = copy.deepcopy(model), torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(steps):
        prompts = torch.randint(1, 64, (4, 4)).repeat_interleave(group, 0)
        lengths = {"min_new_tokens": 6, "max_new_tokens": 6, "pad_token_id": 0}
        tokens = model.generate(prompts, do_sample=True, top_k=0, **lengths)
        rewards = (tokens[:, 4:] % 2 == 0).float().mean(1).view(-1, group)
        advantages = (rewards - rewards.mean(1, True)) / (rewards.std(1, keepdim=True) + 1e-4)
        batch = tokens, torch.ones_like(tokens), (torch.arange(10) >= 4).expand_as(tokens)
        grpo_loss(model, reference, advantages.flatten(), *batch).backward()
        optimiser.step()
        optimiser.zero_grad()
        yield rewards.mean().item()


if __name__ == "__main__":
    for step, reward in enumerate(train(), 1):
        print(f"step {step}: reward {reward:.2f}")
