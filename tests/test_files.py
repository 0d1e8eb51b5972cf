import json
import math

import numpy as np
import pytest

from crossent.errors import CrossentError
from crossent.files import atomic_write, write_text
from crossent.report import strict_json


def test_json_has_no_bare_infinity_or_nan():
    data = {np.int64(1): np.array([math.inf, -math.inf, math.nan]), "n": (np.float32(0.5), True)}
    assert json.loads(strict_json(data)) == {"1": ["Infinity", "-Infinity", None], "n": [0.5, True]}


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as draft:  # noqa: PT012
        draft.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_replaced_file_keeps_its_permissions_and_the_links_to_it(tmp_path):
    path, link = tmp_path / "private", tmp_path / "link"
    path.touch(mode=0o600)
    link.symlink_to(path)
    write_text(link, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("source", ["in[1].csv", "link", "*.csv"])
def test_an_input_is_never_overwritten_under_any_name(tmp_path, source):
    path = tmp_path / "in[1].csv"
    path.write_text("data")
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(CrossentError, match="it is an input"):
        write_text(path, "report", inputs=[tmp_path / source])
    assert path.read_text() == "data"


@pytest.mark.parametrize(("name", "cause"), [(".", "is a folder"), ("no/out", "no folder")])
def test_a_path_that_cannot_be_written_is_explained(tmp_path, name, cause):
    with pytest.raises(CrossentError, match=cause):
        write_text(tmp_path / name, "report")
