"""The cases of `on_ranks/`, in real process groups on the loopback interface.

Ranks take seconds to start, so each world is one test here, whose ranks run pytest on the cases.
To run some of them alone: python tests/world.py 2 tests/torch/on_ranks/losses.py -k soft
"""

import os
import re
import sys
from pathlib import Path

import pytest
import torch
from devices import AS_ON_A_GPU
from world import run

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(
    AS_ON_A_GPU or not torch.distributed.is_available(), reason="a test of gloo on the CPU"
)


@pytest.mark.parametrize(
    ("ranks", "files", "cases"),
    [
        (2, ["losses", "vocabulary", "patching", "split_models", "trainer"], ""),
        (
            3,
            ["losses", "vocabulary", "patching", "split_models"],
            "losses or vocabulary or split_models or test_fsdp or (test_ddp and options0)",
        ),
        (4, ["vocabulary", "split_models"], "test_with_a_group"),
    ],
    ids=["two ranks", "three ranks", "two by two"],
)
def test_a_world_agrees_with_one_process(ranks, files, cases):
    if ranks > 2 and not os.environ.get("CROSSENT_THOROUGH"):
        pytest.skip("needs CROSSENT_THOROUGH=1")
    paths = [ROOT / f"tests/torch/on_ranks/{name}.py" for name in files]
    output = run(sys.executable, ROOT / "tests/world.py", ranks, *paths, "-k", cases)
    assert len(re.findall(r"\d+ passed", output)) == ranks


def test_the_example_ends_with_the_weights_of_one_process():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    output = run(*torchrun, *loopback, ROOT / "examples/train_distributed.py")
    losses = [float(each) for each in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 2
    gaps = dict(re.findall(r"(With|Without) group=.* by at most (\S+)\.$", output, re.MULTILINE))
    assert float(gaps["With"]) < 1e-4 < 1e-2 < float(gaps["Without"])
