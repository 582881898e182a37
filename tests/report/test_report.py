import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from harness.report import formats
from harness.report.formats import format_csv, format_tables, iter_json_chunks
from harness.report.sections import PRIORITY_BACKGROUND, PRIORITY_SUMMARY, CodeBlock, Plot, Section
from harness.report.terminal import print_sections
from harness.report.writer import write_report
from harness.runs.outputs import OutputWriter

MARKUP_NAMES = ["=1+1", "<b>x</b>", "[red]", "a|b_c & 5%", "\x1b[2Jgone"]
SECTION = Section("[bold]Title", ["name", "score"], [[name, "0.50"] for name in MARKUP_NAMES], ["[red]"])


def test_terminal_output_escapes_markup(capsys):
    print_sections([SECTION])
    stdout = capsys.readouterr().out
    assert all(text in stdout for text in [*MARKUP_NAMES[:-1], "[bold]Title"])
    assert "\x1b" not in stdout


def test_files_escape_markup_and_formulas():
    tables = format_tables("table", [SECTION])
    assert (
        format_csv(pd.DataFrame({"=name": ["=1+1", "fine"], "gain": [-0.5, 1]}))
        == b"'=name,gain\n'=1+1,-0.5\nfine,1.0\n"
    )
    assert rb"\<b\>x\</b\>" in tables["table.md"]
    assert rb"a\textbar{}b\_c \& 5\%" in tables["table.tex"]


def test_large_tables_round_trip_in_bounded_chunks(monkeypatch):
    monkeypatch.setattr(formats, "CHUNK_CELL_COUNT", 20)
    monkeypatch.setattr(formats, "MIN_ARROW_CELL_COUNT", 20)
    frame = pd.DataFrame(
        {"row": range(95), 'a "b"': np.append(np.random.default_rng(0).normal(size=94) ** 9, np.nan)}
    )
    chunks = list(iter_json_chunks({"curves": frame, "none": frame[:0], "more": {"x": np.int64(1)}}))
    assert max(map(len, chunks)) < 1000
    parsed = json.loads("".join(chunks))
    assert (parsed["none"], parsed["more"]) == ([], {"x": 1})
    pd.testing.assert_frame_equal(pd.DataFrame(parsed["curves"]), frame, check_exact=True)
    from_csv = pd.read_csv(io.BytesIO(format_csv(frame)))
    pd.testing.assert_frame_equal(from_csv, frame, check_exact=True)


def test_report_sorts_sections_and_formats_code():
    call = CodeBlock('rfsrc(parsed.csv("<b>.csv"))')
    sections = [
        Section("Read", notes=["<b>"], priority=PRIORITY_BACKGROUND),
        Section("Call", notes=[call]),
        Section("Verdict", priority=PRIORITY_SUMMARY),
    ]
    write_report(OutputWriter(Path("out"), "test"), "report", "Title", sections, {})
    html_page = BeautifulSoup(Path("out/report.html").read_text(), "html.parser")
    assert [element.text for element in html_page.select("h2")] == ["Verdict", "Call", "Read", "Provenance"]
    assert [element.text for element in html_page.select("pre code")] == [call]
    assert not html_page.select("b")
    assert f"\n    {call}\n" in Path("out/report.md").read_text()


@pytest.mark.unpatched
def test_figure_is_titled_and_its_pdf_is_reproducible():
    section = Section("Cost in $", plot=Plot("cost", lambda figure: figure.subplots().plot([1, 2])))
    write_report(OutputWriter(Path("out"), "test"), "report", "Title", [section], {})
    pdf = Path("out/cost.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"CreationDate" not in pdf
    assert b"/Type3" not in pdf
    assert "Cost in $" in Path("out/cost.svg").read_text()
