import pytest
from devices import AS_ON_A_GPU, CHOSEN

from crossent.kernels import compile_from
from crossent.torch import binary, losses

# These run in process groups, which test_distributed.py starts. Those with PEFT, TRL and
# bitsandbytes have a step of their own in .ci/run.
collect_ignore = ["on_ranks", "stack"]

# These errors come from reading values, which on a GPU would make the host wait.
READ_BACK = [
    "has NaN",
    "not a column",
    "is 1001",
    "is -1, which is out of bounds",
    "log_softmax before topk",
    "distinct outcomes",
    "below 75",
]

ON_THE_CPU = ["test_trainer", "test_training_nears"]
# The interpreter's time goes by the number of programs, so these get few and large ones.
MANY_ROWS = ["large", "no_less_accurate", "scaled_float16", "wide_heads"]


@pytest.fixture(autouse=AS_ON_A_GPU)
def fitted_to_a_gpu(request, monkeypatch):
    def is_among(names):
        return any(name in request.node.name for name in names)

    if is_among(READ_BACK + ON_THE_CPU):
        pytest.skip("a test of the CPU alone")
    if CHOSEN == "interpreter" and is_among(MANY_ROWS):
        monkeypatch.setattr("crossent.kernels.backends.cuda.launch._BLOCK", 2**18)


@pytest.fixture(params=["kernel"] if AS_ON_A_GPU else ["reference", "kernel"])
def backend(request, monkeypatch):
    """Small tensors through our own operators: on NumPy, or compiled as large ones are."""
    monkeypatch.setattr(losses, "_SMALL", -1)
    monkeypatch.setattr(binary, "_SMALL", -1)
    with compile_from(0 if request.param == "kernel" else float("inf")):
        yield


@pytest.fixture
def own_operators(monkeypatch):
    """Small batches are not handed to PyTorch's loss."""
    monkeypatch.setattr(losses, "_SMALL", -1)
