"""Report sections as LaTeX. The output needs only the package booktabs, and compiles with any engine."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched

from tabulate import LATEX_ESCAPE_RULES

from harness.report.sections import CodeBlock, Section, slugify

# A float cannot break across pages, and LaTeX holds at most 52 unplaced ones.
MAX_ROWS_PER_TABLE, MAX_PENDING_TABLES = 36, 16
# The characters that fit on a line of an article in \small, and the width above which a text column may wrap.
LINE_CHARACTER_COUNT, MAX_UNWRAPPED_WIDTH = 80, 24

# A bracket or star at the start of a row would be read as an argument of the preceding command.
_ASCII_ESCAPES = LATEX_ESCAPE_RULES | {
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    '"': "''",
    "`": r"\`{}",
}
_MATH_COMMANDS = {
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∞": r"\infty",
    "\N{MINUS SIGN}": "-",
}
_GREEK_LETTER = re.compile(
    "GREEK (SMALL|CAPITAL) LETTER (GAMMA|DELTA|THETA|LAMDA|XI|PI|SIGMA|UPSILON|PHI|PSI|OMEGA)"
    "|GREEK (SMALL) LETTER (ALPHA|BETA|EPSILON|ZETA|ETA|IOTA|KAPPA|MU|NU|RHO|TAU|CHI)"
)
# What pdfLaTeX typesets in its default font encoding.
_SUPPORTED_SYMBOLS = "ßæÆøØœŒłŁ°µ±·²³§£€—“”…\N{MULTIPLICATION SIGN}\N{EN DASH}\u2018\u2019"
_SUPPORTED_ACCENTED_LETTER = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_LAST_LATIN_EXTENDED_A = "\u017f"


def escape_latex(text: str) -> str:
    """Return LaTeX that typesets `text` literally, on one line."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    escaped = re.sub(r"[^\w .,:;()+-]|[_\x80-\U0010ffff]", lambda match: _escape_character(match[0]), text)
    with_minus_signs = re.sub(r"(?<![^\s(])-(?=\d)", "$-$", escaped)
    return re.sub("-(?=-)", "-{}", with_minus_signs)


def _escape_character(character: str) -> str:
    if not character.isprintable():
        return " "
    if character.isascii():
        return _ASCII_ESCAPES.get(character, character)
    if character in _SUPPORTED_SYMBOLS or (
        character <= _LAST_LATIN_EXTENDED_A
        and _SUPPORTED_ACCENTED_LETTER.fullmatch(unicodedata.normalize("NFD", character))
    ):
        return character
    if character in _MATH_COMMANDS:
        return f"${_MATH_COMMANDS[character]}$"
    if match := _GREEK_LETTER.fullmatch(unicodedata.name(character, "")):
        case, letter = filter(None, match.groups())
        command = letter.replace("LAMDA", "LAMBDA").lower()
        return f"$\\{command if case == 'SMALL' else command.capitalize()}$"
    # Only XeTeX and LuaTeX define \Umathcode. pdfLaTeX would stop at the character, so it prints the code point.
    return rf"\ifdefined\Umathcode{{}}{character}\else{{}}(U+{ord(character):04X})\fi{{}}"


def iter_latex_blocks(sections: Sequence[Section], label_prefix: str) -> Iterator[str]:
    """Yield a captioned and labelled float for each table, and a subsection for each section without one.

    Parameters
    ----------
    sections : sequence of Section
        The report's content.
    label_prefix : str
        A table's label is `tab:PREFIX:TITLE`, in lower case with hyphens, and numbered if it would repeat.
    """
    label_counts: Counter[str] = Counter()
    for section in sections:
        title = escape_latex(section.title)
        notes = [
            rf"\texttt{{{escape_latex(note)}}}" if isinstance(note, CodeBlock) else escape_latex(note)
            for note in section.notes
        ]
        if not section.rows:
            yield rf"\subsection*{{{title}}}"
        labels = []
        for rows in batched(section.rows, MAX_ROWS_PER_TABLE, strict=False):
            label_counts[label := f"tab:{slugify(label_prefix)}:{slugify(section.title)}"] += 1
            labels.append(label if label_counts[label] == 1 else f"{label}:{label_counts[label]}")
            caption = title if len(labels) == 1 else f"{title} (continued)"
            header = [
                r"\begin{table}[htbp]",
                r"\centering",
                rf"\caption{{{caption}}}",
                rf"\label{{{labels[-1]}}}",
            ]
            yield "\n".join([*header, *_format_tabular(section, rows), r"\end{table}"])
            if label_counts.total() % MAX_PENDING_TABLES == 0:
                yield r"\clearpage"
        # The notes can be longer than a page, so they follow the float.
        if labels and notes:
            notes[0] = rf"\noindent\textit{{Table~\ref{{{labels[0]}}}.}} {notes[0]}"
        yield from notes


def _format_tabular(section: Section, rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a tabular of `rows`, in a font size and with wrapped columns that suit its width."""
    widths = [max(map(len, column)) for column in zip(section.columns, *rows, strict=True)]
    is_too_wide = sum(widths) + 2 * len(widths) > LINE_CHARACTER_COUNT
    is_wrapped = [is_too_wide and width > MAX_UNWRAPPED_WIDTH for width in widths]
    fixed_width = sum(2 + width * (not wraps) for width, wraps in zip(widths, is_wrapped, strict=True))
    wrapped_fraction = max(0.2, (1 - fixed_width / LINE_CHARACTER_COUNT) / max(1, sum(is_wrapped)))
    alignments = "".join(
        rf"p{{{wrapped_fraction:.2f}\linewidth}}" if wraps else "r" if is_numeric else "l"
        for wraps, is_numeric in zip(is_wrapped, section.is_numeric_column, strict=True)
    )
    header, *lines = (" & ".join(map(escape_latex, row)) + r" \\" for row in (section.columns, *rows))
    return [
        r"\scriptsize\setlength{\tabcolsep}{3pt}" if fixed_width > LINE_CHARACTER_COUNT else r"\small",
        r"\smallskip",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        header,
        r"\midrule",
        *lines,
        r"\bottomrule",
        r"\end{tabular}",
    ]
