import pytest

from crossent.kernels import compile_from
from crossent.torch import losses


@pytest.fixture(params=["reference", "kernel"])
def back_end(request, monkeypatch):
    """Small tensors through our own operators: on NumPy, or compiled as large ones are."""
    monkeypatch.setattr(losses, "_SMALL", -1)
    with compile_from(0 if request.param == "kernel" else float("inf")):
        yield


@pytest.fixture
def own_operators(monkeypatch):
    """Small batches are not handed to PyTorch's loss."""
    monkeypatch.setattr(losses, "_SMALL", -1)
