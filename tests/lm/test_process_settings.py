"""Scoring and compressing from Python leave the settings of the process as they were."""

import subprocess
import sys

import pytest

pytest.importorskip("transformers")
pytest.importorskip("constriction")

from compressing import TEXT, saved_model

# A new process, because other tests run the command, which does change some settings.
SCRIPT = """
import logging, os, sys, warnings
import torch, transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

folder, data = sys.argv[1], sys.stdin.buffer.read()
# What these libraries do when they are first used is their own affair.
AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([[1, 2]]))
AutoTokenizer.from_pretrained(folder)("a")


def settings():
    b = torch.backends
    precisions = b, b.cuda.matmul, b.cudnn, b.cudnn.conv, b.mkldnn, b.mkldnn.matmul, b.mkldnn.conv
    return {
        "precisions": [each.fp32_precision for each in precisions],
        "flags": [b.mkldnn.enabled, b.cudnn.allow_tf32, b.cuda.matmul.allow_tf32],
        "matmul": torch.get_float32_matmul_precision(),
        "modes": [torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()],
        "random": torch.get_rng_state().tolist(),
        "logging": [logging.getLogger().level, transformers.logging.get_verbosity()],
        "bars": transformers.logging.is_progress_bar_enabled(),
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
    }


before = settings()
from crossent import coding, text

text.score(folder, data.decode(), against=folder)
blob = coding.compress(data, folder)
assert len(blob) < len(data) / 3 and coding.decompress(blob, folder) == data
after = settings()
changes = {name: (value, after[name]) for name, value in before.items() if after[name] != value}
assert not changes, changes
"""


def test_the_settings_of_pytorch_transformers_and_the_environment_stay(tmp_path):
    command = [sys.executable, "-c", SCRIPT, saved_model(tmp_path)]
    done = subprocess.run(command, input=TEXT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
