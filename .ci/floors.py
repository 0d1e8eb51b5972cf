"""Print the lowest versions that pyproject.toml allows, as pins for pip.

python .ci/floors.py [NAME ...]     only these packages; by default, every one that has a floor
"""

import re
import sys
import tomllib
from pathlib import Path


def floors():
    """The version after `>=` in each requirement, by package name."""
    text = Path(__file__).parents[1].joinpath("pyproject.toml").read_text("utf-8")
    project = tomllib.loads(text)["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    matches = (re.match(r"([\w.-]+)[^;]*>=\s*([\w.]+)", line) for group in groups for line in group)
    return dict(match.groups() for match in matches if match)


if __name__ == "__main__":
    versions = floors()
    for name in sys.argv[1:] or versions:
        print(f"{name}=={versions[name]}")
