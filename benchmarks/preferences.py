"""The DPO and GRPO losses of examples/, beside the plain way and TRL's chunked loss.

python benchmarks/preferences.py [dpo|grpo [ROWS]]     needs trl 1.21, and Linux

The model and its reference have GPT-2's output layer and no other layers, so that the loss is all
that is measured. Each row has 512 tokens. For DPO a quarter are the prompt, and for GRPO only one.
"""

import sys
from pathlib import Path

import torch
import transformers
from timing import duration, print_header, print_row, ratio, timed
from training import HIDDEN_SIZE, VOCABULARY, in_new_process, peak_memory_rise

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import dpo
import grpo

LENGTH = 512


def plain(model, tokens, attention_mask, completion_mask):
    logits = model(tokens, attention_mask=attention_mask, use_cache=False).logits[:, :-1]
    return logits.log_softmax(-1).gather(-1, tokens[:, 1:, None])[..., 0] * completion_mask[:, 1:]


def chunked(model, tokens, attention_mask, completion_mask):
    labels = tokens.masked_fill(completion_mask == 0, -100)
    return model(tokens, attention_mask=attention_mask, labels=labels, fused_lm_head=True).log_probs


WAYS = {"crossent": dpo.log_probs, "plain": plain, "TRL": chunked}


def make_model(seed, way):
    torch.manual_seed(seed)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": HIDDEN_SIZE, "num_attention_heads": 12}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=0, **sizes))
    # So that the hidden states need a gradient, and only the output layer's is large.
    model.model.embed_tokens.requires_grad_(False)
    if way == "TRL":
        from trl.trainer.utils import add_fused_lm_head

        add_fused_lm_head(model)
    return model


def measure(method, way, rows):
    """The loss and its gradient's norm, the time, and the peak memory beyond that gradient."""
    dpo.log_probs = grpo.log_probs = WAYS[way]
    model, reference = make_model(0, way), make_model(1, way)
    tokens, advantages = torch.randint(VOCABULARY, (rows, LENGTH)), torch.randn(rows)
    completions = torch.arange(LENGTH) >= (LENGTH // 4 if method == "dpo" else 1)
    batch, weight = (
        (tokens, torch.ones_like(tokens), completions.expand_as(tokens)),
        model.lm_head.weight,
    )
    answers = []

    def step(*batch):
        if method == "dpo":
            loss = dpo.dpo_loss(model, reference, *batch)
        else:
            loss = grpo.grpo_loss(model, reference, advantages, *batch)
        loss.backward()
        answers[:] = loss.item(), weight.grad.norm().item()

    step(*(each[:, -8:] for each in batch))
    model.zero_grad()
    memory, time = timed(peak_memory_rise, lambda: step(*batch))
    return answers, time, memory - weight.nbytes


def main(part="", rows=8):
    print_header("Loss", *WAYS)
    for method in [part] if part else ["dpo", "grpo"]:
        results = [in_new_process(measure, method, way, int(rows)) for way in WAYS]
        (answers, time, memory), *peers = results
        cells = [f"{duration(time)}, {memory / 1e6:,.0f} MB"]
        for theirs, their_time, their_memory in peers:
            torch.testing.assert_close(theirs, answers, rtol=2e-3, atol=0)
            cells.append(
                f"{duration(their_time)} ({ratio(their_time / time)}), "
                f"{their_memory / 1e6:,.0f} MB ({ratio(their_memory / memory)})"
            )
        print_row(f"{method.upper()}, {int(rows) * LENGTH:,} tokens", *cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
