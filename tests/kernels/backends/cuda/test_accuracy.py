"""The measures' tests against mpmath, on the Triton kernels."""

import numpy as np
import pytest
import torch
from devices import DEVICE, ON_TRITON
from measures import test_accuracy as shared

pytestmark = pytest.mark.skipif(not ON_TRITON, reason="needs CROSSENT_DEVICE=interpreter or cuda")

test_entropy = shared.test_entropy
test_measures_of_two_distributions = shared.test_measures_of_two_distributions
test_nll = shared.test_nll

# The interpreter takes a tenth of a second for each long row.
LONG_ROWS = slice(None) if DEVICE == "cuda" else slice(3, None, 8)


@pytest.fixture(autouse=True)
def on_short_and_long_rows(monkeypatch):
    def results(measure, forms, arrays):
        def run(arrays):
            tensors = [torch.tensor(array) for array in arrays]
            return measure(
                *(shared.FORMS[f](t) for f, t in zip(forms, tensors, strict=True))
            ).tolist()

        found = [[value] for value in run(arrays)]
        padded = [
            np.pad(
                array[LONG_ROWS],
                [(0, 0), (0, 2051)],
                constant_values=-np.inf if form == "logits" else 0,
            )
            for form, array in zip(forms, arrays, strict=True)
        ]
        for values, value in zip(found[LONG_ROWS], run(padded), strict=True):
            values.append(value)
        return found

    monkeypatch.setattr(shared, "on_every_backend", results)
