"""A fixture that takes an input to the reference back end, and then to a compiled kernel."""

import numpy as np
import pytest


@pytest.fixture(params=[1, 20_001], ids=["reference", "kernel"])
def repeat(request):
    """Repeats the rows of an input, either not at all or until the kernels take them."""
    return lambda rows: np.concatenate([np.asarray(rows)] * request.param)
