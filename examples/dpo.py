"""Direct preference optimisation on `token_stats`: a tiny model learns to prefer some replies.

python examples/dpo.py
"""

import copy

import torch
import torch.nn.functional as F
from transformers import GPT2Config, GPT2LMHeadModel

from crossent.torch import head_of, token_stats


def log_probs(model, tokens, attention_mask, completion_mask):
    """The log-probability of each token after the first, and 0 outside the completions."""
    head = head_of(model, input_ids=tokens, attention_mask=attention_mask, use_cache=False)
    target = tokens.masked_fill(completion_mask == 0, -100)
    return -token_stats(head[:, :-1], target[:, 1:]).nll  # Position t predicts token t + 1.


def dpo_loss(model, reference, *batch, beta=0.1):
    """The batch has the chosen replies, and then the rejected ones in the same order."""
    with torch.no_grad():
        expected = log_probs(reference, *batch)
    chosen, rejected = (log_probs(model, *batch) - expected).sum(-1).chunk(2)
    return -F.logsigmoid(beta * (chosen - rejected)).mean()


def tiny_model():
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=64, n_embd=32, n_head=2, n_layer=1, bos_token_id=0, eos_token_id=0
    )
    return GPT2LMHeadModel(config).eval()  # Dropout would blur the ratios of probabilities.


def train(steps=30):
    """Even tokens are preferred to odd ones."""
    model = tiny_model()
    reference, optimiser = copy.deepcopy(model), torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(steps):
        prompts, replies = torch.randint(64, (8, 4)), 2 * torch.randint(32, (8, 6))
        tokens = torch.cat([prompts.repeat(2, 1), torch.cat([replies, replies + 1])], 1)
        completion_mask = (torch.arange(10) >= 4).expand_as(tokens)
        loss = dpo_loss(model, reference, tokens, torch.ones_like(tokens), completion_mask)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(), 1):
        print(f"step {step}: loss {loss:.3f} nats")
