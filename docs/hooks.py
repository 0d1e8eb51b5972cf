"""MkDocs hooks that add the root's pages, and the files outside docs/ that pages link to.

Links are written relative to the repository, so that they also work in a clone. In the built
manual, docs/ and the repository's root are one folder.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent


def on_files(files, config):
    pending = [*ROOT.glob("*.md"), *DOCS.glob("*.md")]
    seen = set()
    while pending:
        path = pending.pop()
        if path in seen or not path.is_file():
            continue
        seen.add(path)
        if not path.is_relative_to(DOCS):
            name = path.relative_to(ROOT).as_posix()
            inclusion = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, name, abs_src_path=str(path), inclusion=inclusion))
        if path.suffix == ".md":
            links = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text("utf-8"))
            pending += [(path.parent / link).resolve() for link in links]
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((\.\./|docs/)", "](", markdown)
