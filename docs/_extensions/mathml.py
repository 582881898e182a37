"""A Sphinx extension that typesets formulas as MathML, which browsers render without scripts or a network."""

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata
from sphinx.writers.html5 import HTML5Translator

logger = logging.getLogger(__name__)


def write_formula(translator: HTML5Translator, node: nodes.math | nodes.math_block) -> None:
    """Append the MathML of `node` to the page, or log a warning if its LaTeX is invalid."""
    is_block = isinstance(node, nodes.math_block)
    try:
        mathml = tex2mathml(node.astext(), as_block=is_block)
    except MathError as error:
        logger.warning("cannot typeset %r: %s", node.astext(), error, location=node)
    else:
        translator.body.append(f'<div class="math">{mathml}</div>' if is_block else mathml)
    raise nodes.SkipNode


def setup(app: Sphinx) -> ExtensionMetadata:
    """Register the renderer under the name "mathml"."""
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
    return {"parallel_read_safe": True}
