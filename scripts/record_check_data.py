"""Write the files that `harness check` reads.

./run python scripts/record_check_data.py TABLE3_RUN AUTHORS_SCORES_DIRECTORY
"""

import sys
from pathlib import Path

import pandas as pd

from harness.claims.recording import format_claims
from harness.metrics.registry import DEFAULT_METRIC_NAMES, METRIC_LABELS
from harness.papers.tunability.cells import CELL_NAMES, build_cell_space
from harness.papers.tunability.table3 import load_published_table
from harness.papers.unifpe.comparison import list_exact_scores
from harness.studies.study import Study
from harness.utils.paths import get_resource_path

# Every split rule, both ends of mtry, a depth limit that binds, and nodesizes either side of "cannot split".
CELLS = [
    ("logrank", 5, 10, 25),
    ("logrank", 5, 4, 5),
    ("logrank", 15, 1, 25),
    ("logrank", 25, 5, 25),
    ("logrank", 65, 5, 25),
    ("bs.gradient", 5, 2, 25),
    ("bs.gradient", 15, 8, 25),
    ("logrankscore", 15, 5, 25),
]
# A best configuration on its own folds has a fixed score, so it needs a smaller tolerance than a new search.
BEST_SCORE_TOLERANCES = {"cindex": 0.012, "brier": 0.004}
TABLE3_HEADER = (
    "# Table III of the tunability study: its default column, with two misprints corrected, and its best column\n"
    "# against the winners of `harness reproduce table3`, each on the folds that it won on.\n\n"
)
UNIFPE_HEADER = "# The UniFPE authors' stored scores of the two models that can be reproduced exactly.\n\n"
SUMMARY_HEADER = (
    "# The count, mean and standard deviation of the tunability study's scores in some cells of its grid.\n"
    "# Summarised from the authors' files (github.com/mcavs/RSF-tunability-paper, GPL-3).\n"
)


def build_table3_claims(study: Study, run_directory):
    paper = load_published_table()
    for row in pd.read_csv(run_directory / "winners.csv").to_dict("records"):
        dataset, metric = row["dataset"], row["metric"]
        winner = study.columns.decode_configuration(row)
        published_row = paper[metric][dataset]
        common_fields = {"study": "table3", "dataset": dataset, "metric": metric}
        default = f"{published_row.get('corrected', published_row['default']):.4f}"
        yield {
            "name": f"{dataset}, default {METRIC_LABELS[metric]}",
            **common_fields,
            "of": "default",
            "published": default,
        }
        yield {"name": f"{dataset}, best {METRIC_LABELS[metric]}", **common_fields, "group": "best"} | {
            "of": winner.given,
            "fold_seed": study.get_fold_seeds(dataset, winner)[0],
            "published": f"{published_row['best']:.4f}",
            "tolerance": BEST_SCORE_TOLERANCES[metric],
        }


def build_unifpe_claims():
    for dataset, model, metric, expected, tolerance in list_exact_scores().itertuples(index=False):
        yield {
            "name": f"{dataset}, {model} {metric}",
            "study": "unifpe",
            "dataset": dataset,
            "metric": metric,
            "group": "unifpe",
            "of": {"model": model},
            "published": str(expected),
            "tolerance": float(f"{tolerance:.6g}"),
        }


def compute_cell_summaries(study: Study, scores_directory):
    rows = []
    for dataset in study.data:
        scores = pd.read_csv(next(scores_directory.glob(f"{dataset}_*results.csv*")))
        for cell in CELLS:
            values = build_cell_space(study.build_space(dataset, feature_count=16), *cell).values
            cell_scores = scores[scores[list(values)].isin(values).all(axis=1)]
            row = {"dataset": dataset, **dict(zip(CELL_NAMES, cell, strict=True)), "count": len(cell_scores)}
            for metric in DEFAULT_METRIC_NAMES:
                row |= {
                    f"{metric}_mean": cell_scores[metric].mean(),
                    f"{metric}_sd": cell_scores[metric].std(),
                }
            rows.append(row)
    return pd.DataFrame(rows).round(6)


if __name__ == "__main__":
    study = Study.from_file("table3")
    run_directory, scores_directory = map(Path, sys.argv[1:])
    get_resource_path("data/claims/table3.toml").write_text(
        TABLE3_HEADER + format_claims(list(build_table3_claims(study, run_directory)))
    )
    get_resource_path("data/claims/unifpe.toml").write_text(
        UNIFPE_HEADER + format_claims(list(build_unifpe_claims()))
    )
    get_resource_path("data/grid_cells.csv").write_text(
        SUMMARY_HEADER + compute_cell_summaries(study, scores_directory).to_csv(index=False)
    )
