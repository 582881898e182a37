"""A Sphinx extension that highlights a tutorial's `%%writefile` cell in the language of the file that it writes."""

from typing import ClassVar

from ipython_pygments_lexers import IPython3Lexer
from pygments.lexer import RegexLexer, bygroups, using
from pygments.lexers import SLexer, TOMLLexer
from pygments.token import Comment
from sphinx.application import Sphinx
from sphinx.util.typing import ExtensionMetadata


class CellLexer(RegexLexer):
    """The lexer of a notebook cell."""

    tokens: ClassVar = {
        "root": [
            (r"(?s)(%%writefile \S+\.R\n)(.*)", bygroups(Comment, using(SLexer))),
            (r"(?s)(%%writefile \S+\.toml\n)(.*)", bygroups(Comment, using(TOMLLexer))),
            (r"(?s).+", using(IPython3Lexer)),
        ]
    }


def setup(app: Sphinx) -> ExtensionMetadata:
    """Replace the lexer of IPython cells."""
    app.add_lexer("ipython3", CellLexer)
    return {"parallel_read_safe": True}
