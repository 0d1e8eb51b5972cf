"""One small table, as text and as columns, and ways to save it and read it back."""

import numpy as np

from crossent.tables import open_table

CLEAN = "label,p\ncat,0.25\ndog,0.5\ncafé,1\n"
COLUMNS = {"label": ["cat", "dog", "café"], "p": [0.25, 0.5, 1.0]}


def contents(source, **options):
    table = open_table(source, **options)
    batches = table.batches([table.find("p")])
    numbers = np.concatenate([batch["p"].numbers() for batch in batches])
    return {"label": table.texts("label"), "p": numbers.tolist()}


def saved(tmp_path, data, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path
