"""The LaTeX of a report."""

import re

import pytest

from harness.report.formats import format_tables
from harness.report.latex import MAX_ROWS_PER_TABLE, escape_latex
from harness.report.sections import Section


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a_b & 5% #1 $", r"a\_b \& 5\% \#1 \$"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[red] *", "{[}red{]} {*}"),
        ("-0.5 (-1, 2) P-1 --out", "$-$0.5 ($-$1, 2) P-1 -{}-out"),
        ("Köln\n\n\x1bx", "Köln  x"),
        ("Δλ ≥ 1", r"$\Delta$$\lambda$ $\geq$ 1"),
        ("泵", r"\ifdefined\Umathcode{}泵\else{}(U+6CF5)\fi{}"),
    ],
)
def test_text_is_escaped(text, expected):
    assert escape_latex(text) == expected


def test_each_table_has_caption_and_unique_label():
    short_section = Section("50% of C_1", ["name"], [["a"]], ["A note."])
    long_section = short_section._replace(rows=[[f"row{index}"] for index in range(MAX_ROWS_PER_TABLE + 1)])
    latex = format_tables("report", [short_section, long_section], "Study: pumps")["report.tex"].decode()
    label = "tab:study-pumps:50-of-c-1"
    assert re.findall(r"\\caption\{(.*)\}\n\\label\{(.*)\}", latex) == [
        (r"50\% of C\_1", label),
        (r"50\% of C\_1", f"{label}:2"),
        (r"50\% of C\_1 (continued)", f"{label}:3"),
    ]
    assert re.findall(r"\\ref\{(.*?)\}", latex) == [label, f"{label}:2"]
    assert len(re.findall(r"^row\d+ ", latex, re.MULTILINE)) == MAX_ROWS_PER_TABLE + 1
