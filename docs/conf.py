"""Sphinx's settings. `sphinx-build --fail-on-warning docs build/site` builds the manual and runs its tutorials."""

import sys
from importlib import metadata
from pathlib import Path

from sphinx.application import Sphinx

from harness.utils.paths import DISTRIBUTION_NAME

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = "harness"
release = metadata.version(DISTRIBUTION_NAME)
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinxcontrib.typer",
    "cell_lexer",
    "mathml",
    "root_pages",
]
exclude_patterns = ["_templates"]
templates_path = ["_templates"]

myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only: quotes often delimit Python strings
highlight_language = "none"

# The tutorials are tests: an exception or a failed command in any cell fails the build.
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 900  # seconds for each cell, which may have to compile the kernels
nb_merge_streams = True
nb_output_stderr = "remove"  # progress messages

default_role = "py:obj"
autodoc_member_order = "bysource"
maximum_signature_line_length = 90
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
python_use_unqualified_type_names = True

html_theme = "furo"
html_title = f"harness {release}"
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
copybutton_exclude = ".gp, .go"  # the prompts and output of examples
copybutton_selector = "div:not(.output) > div.highlight pre"


def skip_undocumented_field(app: Sphinx, kind: str, name: str, member: object, *_: object) -> bool | None:
    """Skip a named tuple's field, which the docstring of its class describes."""
    return (member.__doc__ or "").startswith("Alias for field number") or None


def setup(app: Sphinx) -> None:
    """Register `skip_undocumented_field`."""
    app.connect("autodoc-skip-member", skip_undocumented_field)
