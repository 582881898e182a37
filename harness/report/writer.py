"""Writing a result to a directory: its tables, its figures, and one self-contained HTML report."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from harness.report.formats import format_csv_files, format_tables
from harness.report.plots import COLORS
from harness.report.sections import CodeBlock, Plot, Section
from harness.runs.outputs import OutputWriter
from harness.runs.versions import get_installed_versions

TITLE_HEIGHT_INCHES, CAPTION_HEIGHT_INCHES = 0.3, 0.3


def write_report(
    outputs: OutputWriter,
    stem: str,
    title: str,
    sections: Sequence[Section],
    frames: Mapping[str, pd.DataFrame],
    extra_files: Mapping[str, bytes] | None = None,
    caption: str = "",
) -> None:
    """Write a report as one batch of files, and remove the command's stale files. This must be its last write.

    Parameters
    ----------
    outputs : OutputWriter
        The command's output directory.
    stem : str
        The name of the .md, .tex and .html files, without the suffix.
    title : str
        The HTML page's title, and the prefix of the LaTeX labels.
    sections : sequence of Section
        The report's content. Each plot is also written as PNG, SVG and PDF.
    frames : mapping of str to DataFrame
        Tables to write as NAME.csv. Empty ones are skipped.
    extra_files : mapping of str to bytes, default=None
        Other files of the same batch, such as a model, by file name.
    caption : str, default=""
        A line under the title of the page and of each figure.

    Raises
    ------
    InputError
        If a file exists that the command did not write.
    OSError
        If a file cannot be written. The previous files are then unchanged.
    """
    sections = sorted(sections, key=lambda section: section.priority)
    files = format_csv_files(frames) | format_tables(stem, sections, title) | dict(extra_files or {})
    images = {}
    for plot, section_title in ((section.plot, section.title) for section in sections if section.plot):
        files |= _render_plot(plot, plot.title or section_title, caption)
        images[plot.name] = base64.b64encode(files[f"{plot.name}.svg"]).decode()
    manifest = outputs.manifest or {"versions": [get_installed_versions()]}
    settings = json.dumps(manifest.get("settings"), indent=1, ensure_ascii=False)
    html_page = load_template("report.html").render(
        title=title, caption=caption, sections=sections, images=images, manifest=manifest, settings=settings
    )
    outputs.write_files(files | {f"{stem}.html": html_page.encode()})
    outputs.remove_stale()


def render_html(sections: Sequence[Section]) -> str:
    """Render `sections` as an HTML fragment without figures, for display in a notebook."""
    return load_template("sections.html").render(sections=sections)


def load_template(name: str) -> Any:
    """Load a Jinja template of this package, with HTML escaping on."""
    import jinja2

    environment = jinja2.Environment(loader=jinja2.PackageLoader("harness.report", "."), autoescape=True)
    environment.globals["is_code"] = lambda note: isinstance(note, CodeBlock)
    return environment.get_template(name)


def _render_plot(plot: Plot, title: str, caption: str) -> dict[str, bytes]:
    """Return the plot as PNG, SVG and PDF, by file name."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from matplotlib.rcsetup import cycler

    style: Any = {
        "axes.prop_cycle": cycler(color=COLORS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,  # a $ in a column name is literal
        "pdf.fonttype": 42,  # TrueType, since many publishers reject the default Type 3 fonts
        "svg.hashsalt": "harness",  # with no date in the metadata, this makes the file reproducible
    }
    files = {}
    with matplotlib.rc_context(style):
        figure = Figure(dpi=130)
        figure.set_layout_engine(layout := ConstrainedLayoutEngine())
        plot.draw(figure)
        figure.set_figheight(figure.get_figheight() + TITLE_HEIGHT_INCHES)
        figure.suptitle(title, wrap=True)
        if caption:
            figure.set_figheight(height := figure.get_figheight() + CAPTION_HEIGHT_INCHES)
            layout.set(rect=(0, CAPTION_HEIGHT_INCHES / height, 1, 1 - CAPTION_HEIGHT_INCHES / height))
            figure.text(0.01, 0.01, caption, fontsize=8, color="#555555", va="bottom", wrap=True)
        # Otherwise savefig would repeat the layout, and draw twice, for each format.
        layout.execute(figure)
        figure.set_layout_engine(None)
        for legend in figure.legends if caption else ():  # they are anchored to the figure's edge
            legend.set_bbox_to_anchor(layout.get()["rect"], figure.transFigure)
        for image_format, date_key in {"png": "Date", "svg": "Date", "pdf": "CreationDate"}.items():
            image = io.BytesIO()
            figure.savefig(image, format=image_format, metadata={date_key: None})
            files[f"{plot.name}.{image_format}"] = image.getvalue()
    return files
