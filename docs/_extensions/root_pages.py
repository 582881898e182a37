"""A Sphinx extension that adds the repository's README and changelog to the site, with working links."""

import posixpath
import re

from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata

# Each document begins with the text of its file, whose path is relative to docs/.
ROOT_FILES = {"index": "../README.md", "changelog": "../CHANGELOG.md"}
RELATIVE_LINK_TARGET = re.compile(r"(?<=\]\()(?!https?:|#)")


def include_root_file(app: Sphinx, docname: str, source: list[str]) -> None:
    """Prepend the document's file in `ROOT_FILES` to `source`, and redirect links to those files."""
    text = source[0]
    if docname in ROOT_FILES:
        path = app.srcdir / ROOT_FILES[docname]
        app.env.note_dependency(path)
        text = RELATIVE_LINK_TARGET.sub("../", path.read_text()).replace("](../docs/", "](") + "\n" + text
    for target_docname, file in ROOT_FILES.items():
        link_target = posixpath.relpath(file, posixpath.dirname(docname) or ".")
        text = text.replace(f"]({link_target}", f"](/{target_docname}.md")
    source[0] = text


def setup(app: Sphinx) -> ExtensionMetadata:
    """Register `include_root_file`."""
    app.connect("source-read", include_root_file)
    return {"parallel_read_safe": True}
