"""`crossent compress`: sizes, times, and the drift that its tolerance must cover.

    python benchmarks/compress.py commands FILE [--context N]
    python benchmarks/compress.py one-stream FILE
    python benchmarks/compress.py portability FILE
    python benchmarks/compress.py drift FILE...

`commands` times compress, decompress and `crossent text` as whole processes. `one-stream` decodes
one segment, beside a plain Transformers loop. `portability` decompresses with other CPU
instructions and with noise on the logits. `drift` compares the encoder's log-odds with the
decoder's, on a segment of each file and on awkward text. All use the default model, unless --model
names another.
"""

import argparse
import base64
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import duration, print_header, print_row

from crossent.coding.compression.codec import SEGMENT_TOKENS
from crossent.lm.defaults import DEFAULT_MODEL

SSE_ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
}
ARITHMETIC = {
    "the same settings": {},
    "AVX2": {"ATEN_CPU_CAPABILITY": "avx2", "MKL_CBWR": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    "SSE, one thread": SSE_ONE_THREAD,
}


def command(*arguments, environment=None):
    """A command's JSON, its seconds and its peak memory in MB."""
    start = time.perf_counter()
    argv = [sys.executable, "-m", "crossent", *map(str, arguments), "--json"]
    with subprocess.Popen(
        argv, env=os.environ | (environment or {}), stdout=subprocess.PIPE
    ) as child:
        printed, usage = child.stdout.read(), os.wait4(child.pid, 0)[2]
    return json.loads(printed), time.perf_counter() - start, usage.ru_maxrss // 1000


def decompress_and_check(archive, file, model, *options, environment=None):
    copy = archive.with_suffix("")
    result = command(
        "decompress", archive, "-f", "--model", model, *options, environment=environment
    )
    assert copy.read_bytes() == file.read_bytes()
    return result


def commands(files, model, context, folder):
    archive, options = folder / "file.xent", ["--context", context] * bool(context)
    compressed = command("compress", files[0], "-o", archive, "--model", model, *options)
    print(json.dumps(compressed[0]))
    print_header("Command", "Time", "Tokens a second", "Peak memory")
    for name, run in {
        "compress": lambda: compressed,
        "decompress": lambda: decompress_and_check(archive, files[0], model),
        "text": lambda: command("text", files[0], "--model", model),
    }.items():
        result, seconds, memory = run()
        print_row(name, duration(seconds), f"{result['tokens'] / seconds:.0f}", f"{memory:,} MB")


def one_stream(files, model, context, folder):
    import torch

    from crossent.coding.compression import loading, segments

    predictor = loading.load(model, None, "cpu")
    data = files[0].read_bytes()[: 2**14]
    tokenized = predictor.tokenizer.split(data, context or SEGMENT_TOKENS)
    segment = segments.encode(predictor, tokenized, 0).segment
    start = time.perf_counter()
    assert segments.decode(predictor, [segment], lambda done: None)[0] == [data[: tokenized.size]]
    print_row("crossent", f"{segment.tokens / (time.perf_counter() - start):.1f} tokens a second")
    start, cache = time.perf_counter(), {}
    with torch.no_grad():
        for token in tokenized.ids:
            cache = dict(predictor.model.module(torch.tensor([[token]]), use_cache=True, **cache))
            cache.pop("logits").softmax(-1)
    print_row("Transformers", f"{segment.tokens / (time.perf_counter() - start):.1f}")


def portability(files, model, context, folder):
    import torch

    from crossent import coding
    from crossent.coding.compression import decisions, loading

    archive = folder / "file.xent"
    command("compress", files[0], "-o", archive, "--model", model)
    print_row(
        "SSE, one thread",
        duration(decompress_and_check(archive, files[0], model, environment=SSE_ONE_THREAD)[1]),
    )
    print_row(
        "batches of 3",
        duration(decompress_and_check(archive, files[0], model, "--batch-size", 3)[1]),
    )
    # Moving each logit by half the tolerance can move a log-odds by all of it. A little less
    # leaves room for the real drift.
    module, noise = loading.load(model, None, "cpu").model.module, 0.48 * decisions.TOLERANCE
    module.lm_head.register_forward_hook(lambda _, x, z: z + noise * torch.randn_like(z).sign())
    assert coding.decompress(archive.read_bytes(), module) == files[0].read_bytes()
    print_row(f"every logit moved by {noise}", "opens")


def awkward_texts():
    rng, prose = random.Random(0), b" The rain had stopped by noon, so we walked to the harbour."
    yield from (unit * 9000 for unit in (b" the", b"\n", b"a", b"0", b"0,", b"<|endoftext|>"))
    yield b"".join(unit * rng.randrange(120) + prose for unit in [b" the", b"\n", b".", b" "] * 9)
    yield base64.b64encode(rng.randbytes(2000))
    yield "".join(chr(rng.randrange(0x4E00, 0x5200)) for _ in range(900)).encode()


def drift(files, model, context, folder):
    from crossent.coding.compression import loading

    predictor, context = loading.load(model, None, "cpu"), context or SEGMENT_TOKENS
    texts = [*(file.read_bytes() for file in files), *awkward_texts()]
    token_ids = [predictor.tokenizer.split(text[: 16 * context], context).ids for text in texts]
    ids = np.stack([np.resize(each, context) for each in token_ids])
    accepted = np.array([predictor.path(row) is not None for row in ids])
    whole = np.stack([predictor.full_pass(row).odds for row in ids])
    np.save(folder / "ids.npy", ids)
    print(
        f"{accepted.sum()} of {len(ids)} segments are accepted: {whole[accepted].size:,} decisions"
    )
    print_header("Decoder", "Files", "Awkward text that is accepted", "Refused")
    awkward = np.arange(len(ids)) >= len(files)
    for name, environment in ARITHMETIC.items():
        argv = [sys.executable, __file__, "decoder-odds", folder, "--model", model]
        subprocess.run(argv, env=os.environ | environment, check=True)
        drifts = np.abs(np.log(np.load(folder / "odds.npy") / whole)).max((1, 2))
        kinds = accepted & ~awkward, accepted & awkward, ~accepted
        print_row(name, *(f"{drifts[kind].max(initial=0):.2g}" for kind in kinds))


def decoder_odds(files, model, context, folder):
    """The decoder's side of `drift`, in a process of its own."""
    from crossent.coding.compression import decisions, loading

    predictor, ids = loading.load(model, None, "cpu"), np.load(files[0] / "ids.npy").T
    with predictor.incremental(len(ids)) as step:
        inputs = [np.full_like(ids[0], predictor.identity.start), *ids[:-1]]
        odds = [decisions.paths(step(x), y).odds for x, y in zip(inputs, ids, strict=True)]
    np.save(files[0] / "odds.npy", np.stack(odds, 1))


if __name__ == "__main__":
    functions = commands, one_stream, portability, drift, decoder_odds
    cases = {case.__name__.replace("_", "-"): case for case in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--context", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases[arguments.case](arguments.files, arguments.model, arguments.context, Path(scratch))
