"""`crossent.text.score` beside lm-eval, the Transformers guide, a plain PyTorch loop and Polars.

    python benchmarks/text.py long|short|choices|against|ranking|commands|bfloat16|memory TEXT_FILE
    python benchmarks/text.py stored

Each gets the same float32 model, already loaded, and must give the same answer.
"""

import argparse
import copy
import json
import multiprocessing
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from timing import compare_times, duration, print_row, timed

from crossent import text


def compare_once(case, ours, peers, sample, warm_up, rtol=1e-5):
    """Each call takes seconds, so it is warmed up on a little text and then timed once."""
    for call in (ours, *peers.values()):
        call(warm_up)
    answer, seconds = timed(lambda: ours(sample))
    for name, peer in peers.items():
        theirs, their_seconds = timed(lambda peer=peer: peer(sample))
        np.testing.assert_allclose(theirs, answer, rtol=rtol, err_msg=name)
        ratio = f"{their_seconds / seconds:.2f}×"
        print_row(case, duration(seconds), name, duration(their_seconds), ratio)


def lm_eval(model, tokenizer, context, batch_size, by_length=False):
    """A function for lm-eval's NLL of each text. It sorts only `loglikelihood` calls by length."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    harness = HFLM(model, tokenizer=tokenizer, max_length=context, batch_size=batch_size)

    def totals(texts):
        requests = [Instance("loglikelihood_rolling", {}, (each,), 0) for each in texts]
        return np.negative(harness.loglikelihood_rolling(requests, disable_tqdm=True))

    def sorted_totals(texts):
        requests = [Instance("loglikelihood", {}, ("", each), 0) for each in texts]
        return [-total for total, _ in harness.loglikelihood(requests, disable_tqdm=True)]

    return sorted_totals if by_length else totals


def totals(model, tokenizer, **options):
    def score(texts):
        result = text.score(model, texts, tokenizer=tokenizer, **options)
        return [each.total for each in result.documents]

    return score


def context_of(model):
    return min(model.config.max_position_embeddings, 2048)


def first_tokens(tokenizer, corpus, count):
    offsets = tokenizer(corpus[: 10 * count], return_offsets_mapping=True)["offset_mapping"]
    return corpus[: offsets[count - 1][1]]


def long(model, tokenizer, corpus, options):
    context = context_of(model)
    sample, case = first_tokens(tokenizer, corpus, options.tokens), f"{options.tokens:,} tokens"

    def guide_loop(texts):
        windows = tokenizer(texts[0], return_tensors="pt").input_ids.split(context, 1)
        return [sum(model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in windows)]

    for protocol, peers in [
        ("rolling", {"lm-eval": lm_eval(model, tokenizer, context, 1)}),
        ("hf", {"the guide's loop": guide_loop}),
    ]:
        ours = totals(model, tokenizer, protocol=protocol)
        compare_once(f"{case}, {protocol}", ours, peers, [sample], [sample[:300]])


def short(model, tokenizer, corpus, options):
    sentences = (each.strip() for each in re.split(r"(?<=[.!?])\s+|\n\n", corpus))
    texts = [each for each in sentences if 20 <= len(each) <= options.longest][: options.documents]
    peers = {
        f"lm-eval, batch size {size}": lm_eval(model, tokenizer, context_of(model), size)
        for size in options.batch_sizes
    } | {
        f"lm-eval sorted, batch size {size}": lm_eval(
            model, tokenizer, context_of(model), size, True
        )
        for size in options.sorted_sizes
    }
    case = f"{len(texts):,} documents, {sum(map(len, tokenizer(texts).input_ids)):,} tokens"
    compare_once(case, totals(model, tokenizer), peers, texts, texts[:2], rtol=1e-4)


def choices(model, tokenizer, corpus, options):
    """lm-eval too runs a prompt only once, if each of its choices is a single token."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    words = corpus.split()
    starts = range(0, 300 * options.questions, 300)
    prompts = [first_tokens(tokenizer, " ".join(words[at : at + 300]), 200) for at in starts]
    phrases = ["in the north of the town", "a song by the band", "was not there", "of his own"]

    def ours(records):
        keys = {"prompt_field": "prompt", "choices": "choices", "answer": "answer"}
        result = text.score(model, records, tokenizer=tokenizer, **keys)
        return [value for each in result.documents for value in each.log_likelihoods]

    def peer(batch_size):
        harness = HFLM(model, tokenizer=tokenizer, batch_size=batch_size)

        def likelihoods(records):
            pairs = [(each["prompt"], " " + one) for each in records for one in each["choices"]]
            requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
            return [total for total, _ in harness.loglikelihood(requests, disable_tqdm=True)]

        return likelihoods

    peers = {f"lm-eval, batch size {size}": peer(size) for size in options.batch_sizes}
    four = [*"ABCD"] if options.letters else phrases
    records = [{"prompt": each, "choices": four, "answer": 0} for each in prompts]
    warm_up = [records[0] | {"prompt": "It"}]
    compare_once(f"{len(records)} questions", ours, peers, records, warm_up, rtol=1e-4)


def with_mantissa(model, bits):
    """A copy whose weights are cut to this many bits of mantissa."""
    model = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.data.view(torch.int32).bitwise_and_(-1 << 23 - bits)
    return model


def ranking(model, tokenizer, corpus, options):
    models = {str(bits): with_mantissa(model, bits) for bits in (3, 4, 5, 6)}

    def together(sample):
        found = text.score(models, sample, tokenizer=tokenizer, against=model).models
        return [(each.cross_entropy, each.kl) for each in sorted(found, key=lambda m: m.name)]

    def singly(sample):
        runs = (text.score(m, sample, tokenizer=tokenizer, against=model) for m in models.values())
        return [(each.cross_entropy, each.against.kl) for each in runs]

    sample, case = first_tokens(tokenizer, corpus, options.tokens), f"{options.tokens:,} tokens"
    # The first long window of a process is slow, which a short warm-up would leave to `together`.
    text.score(model, sample, tokenizer=tokenizer, against=model)
    compare_once(f"four models, {case}", together, {"four runs": singly}, sample, sample[:30])


def commands(model, tokenizer, corpus, options):
    """`ranking` as whole commands, which start Python and load the models."""

    def run(*names):
        command = [sys.executable, "-m", "crossent", "text", "-", "--against", options.model]
        command += ["--json", *(f"--model={name}" for name in names)]
        return json.loads(subprocess.check_output(command, input=sample.encode()))

    sample = first_tokens(tokenizer, corpus, options.tokens)
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{folder}/{bits}" for bits in (3, 4, 5, 6)]
        for bits, name in enumerate(names, 3):
            with_mantissa(model, bits).bfloat16().save_pretrained(name)
        ours, fast = timed(lambda: sorted(each["kl"] for each in run(*names)["models"]))
        theirs, slow = timed(lambda: sorted(run(name)["against"]["kl"] for name in names))
    np.testing.assert_allclose(theirs, ours, rtol=1e-5)
    print_row("four models", duration(fast), "four commands", duration(slow), f"{slow / fast:.2f}×")


def stored(options):
    """Records of 1 to 40 log-probabilities."""
    random = np.random.default_rng(0)
    owners = np.arange(options.records).repeat(random.integers(1, 41, options.records))
    tokens = pl.DataFrame({"id": owners, "lp": -random.exponential(2, len(owners)).round(4)})
    records = tokens.group_by("id", maintain_order=True).agg("lp")
    with tempfile.TemporaryDirectory() as folder:
        for name, write, scan in [
            ("records.parquet", records.write_parquet, pl.scan_parquet),
            ("records.jsonl", records.write_ndjson, pl.scan_ndjson),
        ]:
            write(path := Path(folder, name))
            ours, peers = compare_times(
                lambda path=path: text.score(texts=path, logprobs="lp").total,
                {"Polars": lambda path=path, scan=scan: -bare_sum(scan(path))},
                rtol=1e-9,
            )
            times = duration(ours), "Polars", duration(peers["Polars"])
            print_row(f"{len(records):,} {name}", *times, f"{ours / peers['Polars']:.2f}× its time")


def bare_sum(records):
    return records.select(pl.col("lp").list.sum().sum()).collect().item()


def against(model, tokenizer, corpus, options):
    rounded = with_mantissa(model, 5)

    def ours(sample):
        result = text.score(rounded, sample, tokenizer=tokenizer, against=model)
        return result.against.kl, result.against.same_top, result.cross_entropy

    def loop(sample):
        ids, context = (
            torch.tensor([tokenizer.bos_token_id, *tokenizer.encode(sample)]),
            context_of(model),
        )
        sums = torch.zeros(3, dtype=torch.float64)
        for inputs, targets in zip(ids[:-1].split(context), ids[1:].split(context), strict=True):
            q, p = (each(inputs[None]).logits[0].log_softmax(-1) for each in (rounded, model))
            kl = torch.nn.functional.kl_div(q, p, log_target=True, reduction="sum")
            nll = torch.nn.functional.nll_loss(q, targets, reduction="sum")
            sums += torch.stack([kl, (q.argmax(-1) == p.argmax(-1)).sum(), nll])
        return (sums / (len(ids) - 1)).tolist()

    sample, case = first_tokens(tokenizer, corpus, options.tokens), f"{options.tokens:,} tokens, KL"
    # The loop's KL is a difference of rounded logarithms, and has few digits.
    compare_once(case, ours, {"a plain loop": loop}, sample, sample[:300], rtol=1e-2)


def bfloat16(model, tokenizer, corpus, options):
    half = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    sample, runs = first_tokens(tokenizer, corpus, options.tokens), []
    for each in (model, half):
        text.score(each, sample[:300], tokenizer=tokenizer)
        runs.append(timed(lambda each=each: text.score(each, sample, tokenizer=tokenizer)))
    (exact, slow), (approximate, fast) = runs
    print_row(
        f"{options.tokens:,} tokens",
        f"float32 {duration(slow)}, bfloat16 {duration(fast)}: {slow / fast:.2f}×",
        f"{exact.cross_entropy:.5f} nats, {approximate.cross_entropy - exact.cross_entropy:+.5f}",
        f"perplexity {approximate.perplexity / exact.perplexity - 1:+.2%}",
    )


def memory(model, tokenizer, corpus, options):
    """Peak memory, on Linux. It does not depend on the number of layers, so two are kept."""
    sample, processes = first_tokens(tokenizer, corpus, 8192), multiprocessing.get_context("spawn")
    with processes.Pool(1, maxtasksperchild=1) as pool:
        body, ours = (
            pool.apply(peak_memory_rise, (options.model, sample, each)) for each in (False, True)
        )
    logits = 8192 * model.config.vocab_size * 4 / 2**20
    beyond = f"{ours - body:+.0f} MiB, beside {logits:,.0f} MiB of full logits"
    print_row("context 8,192", f"the body {body:.0f} MiB", f"crossent {ours:.0f} MiB", beyond)


@torch.no_grad()
def peak_memory_rise(name, sample, with_scoring):
    """The rise in peak resident memory during a run, after a small warm-up, in MiB."""

    def status(key):
        return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    def run(sample):
        if with_scoring:
            return text.score(model, sample, tokenizer=tokenizer, context=8192)
        return model.base_model(tokenizer(sample, return_tensors="pt").input_ids, use_cache=False)

    transformers.logging.set_verbosity_error()
    model, tokenizer = load(name, num_hidden_layers=2)
    run(sample[:20])
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    run(sample)
    return status("VmHWM") - before


def load(name, **changes):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **changes)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def main():
    every = long, short, choices, against, ranking, commands, stored, bfloat16, memory
    cases = {case.__name__: case for case in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("corpus", type=Path, nargs="?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--documents", type=int, default=1000)
    parser.add_argument("--questions", type=int, default=3)
    parser.add_argument("--letters", action="store_true", help="as the choices, and not phrases")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--longest", type=int, default=70, help="of a document, in characters")
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[4, 8, 32])
    parser.add_argument("--sorted-sizes", type=int, nargs="*", default=[32])
    options = parser.parse_args()
    if options.case == "stored":
        return stored(options)
    if not options.corpus:
        parser.error(f"{options.case} needs a text file")
    transformers.logging.set_verbosity_error()
    with torch.no_grad():
        corpus = options.corpus.read_text("utf-8")
        return cases[options.case](*load(options.model), corpus, options)


if __name__ == "__main__":
    main()
