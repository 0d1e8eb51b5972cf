"""The machine code for Ampere and Hopper, compiled and read without a GPU.

The calls are those of users, and go through Triton's own launcher as far as the launch.
CROSSENT_THOROUGH=1 compiles every variant.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from devices import ON_TRITON, take_the_cpu_for_a_gpu
from world import LOOPBACK

import crossent
from crossent import Counts, Logits
from crossent.distributions import Rows
from crossent.kernels import Kernel, Labels
from crossent.torch import (
    TopK,
    binary_cross_entropy_with_logits,
    cross_entropy,
    distillation_loss,
    token_stats,
)

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(ON_TRITON, reason="compiles in place of running")
thorough = pytest.mark.skipif(
    not os.environ.get("CROSSENT_THOROUGH"), reason="needs CROSSENT_THOROUGH=1"
)
SHORT, LONG, EVEN = 10, 50_257, 128_256


class Code:
    """One compiled kernel, with no spills in its loops, no atomics and no loose arithmetic."""

    def __init__(self, kernel, file):
        file.write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", file]
        self.name, self.text = kernel.name, subprocess.check_output(command, text=True)
        self.spilled = int(re.search(r"\bSTACK:(\d+)", self.text)[1])
        # To fit one more program on a multiprocessor, ptxas may spill a value between two loops.
        assert self.spilled <= 16, self.name
        assert not any(each.startswith(("LDL", "STL")) for loop in self.loops() for each in loop)
        assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"])
        assert not re.search(r"\bdiv\.(full|approx)|\bex2\.approx\.ftz", kernel.asm["ptx"])
        assert not re.search(r"\b(add|sub|mul)\.f(32|64)\b", kernel.asm["ptx"]), "these may fuse"

    def loops(self):
        """The instructions of each loop that reads memory."""
        found = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", self.text)
        lines = [(int(address, 16), line) for address, line in found]
        for end, line in lines:
            if jump := re.search(r"BRA.* 0x(\w+)", line):
                body = [each for at, each in lines if int(jump[1], 16) <= at <= end]
                # A rare path lies beyond the exit, and jumps back too.
                if "EXIT" not in body and any("LDG" in each for each in body):
                    yield [re.sub(r"^@\S+ ", "", each).split()[0] for each in body]


def forward_and_backward(call, outcomes, dtype=torch.bfloat16):
    z = torch.zeros(3, outcomes, dtype=dtype, requires_grad=True)
    result = call(z, torch.zeros(3, dtype=torch.long))
    if torch.is_tensor(result) and result.requires_grad:
        result.sum().backward()


@pytest.fixture(params=[pytest.param(80, marks=thorough), 90], ids="sm_{}".format)
def compiled(request, monkeypatch, tmp_path):
    """A function that gives the code of each kernel in a call and its backward pass."""
    target = triton.backends.compiler.GPUTarget("cuda", request.param, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: target.arch,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    run, codes = triton.JITFunction.run, []

    def compile_only(*arguments, warmup, **options):
        codes.append(Code(run(*arguments, warmup=True, **options), tmp_path / "kernel.cubin"))

    def compile_call(*arguments):
        forward_and_backward(*arguments)
        assert codes
        return codes

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    take_the_cpu_for_a_gpu(monkeypatch.setattr)
    return compile_call


def assert_streams(code):
    """Each pass moves 16 bytes at a time, and its threads work alone."""
    loops = list(code.loops())
    assert loops
    for loop in loops:
        assert all(".128" in each for each in loop if each.startswith(("LDG", "STG"))), code.name
        assert not [each for each in loop if each.startswith(("BAR", "SHFL", "LDS", "STS"))]


def stats(z, y):
    return torch.stack(token_stats(z, y)[:3])


@pytest.mark.parametrize(
    ("call", "outcomes", "dtype"),
    [
        (cross_entropy, LONG, torch.bfloat16),
        pytest.param(cross_entropy, EVEN, torch.bfloat16, marks=thorough),
        pytest.param(cross_entropy, LONG, torch.float16, marks=thorough),
        pytest.param(stats, LONG, torch.bfloat16, marks=thorough),
        pytest.param(stats, LONG, torch.float32, marks=thorough),
        pytest.param(stats, LONG, torch.float64, marks=thorough),
    ],
)
def test_one_wide_read_forward_and_one_read_and_write_backward(compiled, call, outcomes, dtype):
    for code in compiled(call, outcomes, dtype):
        assert_streams(code)
        assert (len(list(code.loops())), code.spilled) == (1, 0)
    assert "BAR.SYNC" in code.text, "the gradient may overwrite the logits"


def every_option(z, y):
    return cross_entropy(z, y, label_smoothing=0.1, z_loss=0.1, softcap=9)


def stored_teacher(z, y):
    teacher = TopK(torch.full((len(z), 1), -9.0), y[:, None])
    return distillation_loss(z, teacher=teacher)


def decomposition(z, y):
    split = crossent.decompose(Logits(z.detach()), z.detach())
    return split.p, split.entropy_terms, split.kl_terms


def joint(z, y):
    table = Counts(z.detach())
    return crossent.conditional_entropy(table), crossent.mutual_information(table)


def binary(z, y):
    crossent.surprise(z.detach())
    return crossent.log_loss(y, Logits(z[:, 0]), sample_weight=y)


def text(z, y):
    statistics = pytest.importorskip("crossent.text.scorer")
    names = ("surprise", "entropy", "guess", "boundary", "against_surprise", "against_guess", "kl")
    logits, ids = Rows(z.detach(), "logits"), Rows(torch.zeros(z.shape[-1]))
    return statistics.predictions(names, Labels(y), logits, logits, ids, ids)


# A tensor is detached where its gradient would come from the reference.
CALLS = {
    "every option": every_option,
    "soft targets": lambda z, y: cross_entropy(z, z.detach(), z[0].detach()),
    "distillation": lambda z, y: distillation_loss(z, teacher=z, target=y, temperature=2),
    "stored teacher": stored_teacher,
    "reverse kl": lambda z, y: token_stats(z, teacher=z.detach(), direction="reverse").kl,
    "js distillation": lambda z, y: distillation_loss(z, teacher=z, direction="js", beta=0.1),
    "binary logits": lambda z, y: binary_cross_entropy_with_logits(z, z.detach(), pos_weight=y[0]),
    "entropy": lambda z, y: crossent.entropy(Logits(z)),
    "cross-entropy": lambda z, y: crossent.cross_entropy(z.detach(), Logits(z)),
    "nll": lambda z, y: crossent.nll(y, Logits(z)),
    "kl": lambda z, y: crossent.kl_divergence(z.detach(), Counts(z.detach())),
    "js": lambda z, y: crossent.js_divergence(Logits(z.detach()), Logits(z)),
    "surprise": lambda z, y: crossent.surprise(Logits(z.detach())),
    "decomposition": decomposition,
    "joint": joint,
    "binary": binary,
    "text": text,
}


@thorough
@pytest.mark.parametrize("outcomes", [SHORT, EVEN])
@pytest.mark.parametrize("name", CALLS)
def test_every_kernel_compiles(compiled, name, outcomes):
    for code in compiled(CALLS[name], outcomes):
        for loop in code.loops():
            assert any(each.startswith("LDG.E.128") for each in loop), code.name


@thorough
@pytest.mark.parametrize(
    ("call", "outcomes", "dtype"),
    [
        (stats, 1, torch.float32),
        (stats, 2, torch.float16),
        (stats, 1000, torch.float32),
        (every_option, 2048, torch.float64),
        (lambda z, y: stats(z.T.contiguous().T, y), LONG, torch.bfloat16),
        (lambda z, y: stats(z.expand(2, 3, -1), y.expand(2, 3)), SHORT, torch.bfloat16),
        (lambda z, y: stats(z.detach().expand(3, 2**31), y), 1, torch.bfloat16),
        (lambda z, y: cross_entropy(z, z.detach().double()), LONG, torch.bfloat16),
    ],
)
def test_other_layouts_and_types_compile(compiled, call, outcomes, dtype):
    compiled(call, outcomes, dtype)


@pytest.fixture
def one_rank(monkeypatch):
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    monkeypatch.setenv(*next(iter(LOOPBACK.items())))
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    mesh = init_device_mesh("cpu", (1,))
    yield lambda logits: DTensor.from_local(logits, mesh, [Shard(1)])
    torch.distributed.destroy_process_group()


@thorough
@pytest.mark.parametrize("outcomes", [SHORT, EVEN])
@pytest.mark.parametrize("name", ["every option", "js distillation", "stored teacher"])
def test_the_stages_of_a_split_vocabulary_compile(compiled, one_rank, name, outcomes):
    codes = compiled(lambda z, y: CALLS[name](one_rank(z), y), outcomes)
    assert {code.name for code in codes} == {"_stage", "_last_stage"}


def test_the_calls_leave_no_kernel_out(monkeypatch):
    used = set()
    take_the_cpu_for_a_gpu(monkeypatch.setattr)
    monkeypatch.setattr(
        "crossent.kernels.backends.cuda.launch.fill", lambda kernel, *_: used.add(kernel.name)
    )
    for call in CALLS.values():
        forward_and_backward(call, SHORT, torch.bfloat16)
    # The kernel of `score` sees only NumPy arrays, and the back end's trial has its own tests.
    assert used == {
        name
        for name in Kernel.by_name
        if re.match(r"crossent\.(?!scoring|kernels\.backends)", name)
    }


def test_a_sample_runs_in_the_interpreter():
    # Triton cannot both compile and interpret in one process.
    tests = Path(__file__).with_name("test_launch.py")
    command = [sys.executable, "-m", "pytest", "-q", tests, "-k", "overwrites or several_programs"]
    environment = os.environ | {"CROSSENT_DEVICE": "interpreter"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
