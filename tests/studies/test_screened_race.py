"""`search = "race"` on a space that is large enough for a pilot forest."""

import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import write_study

from harness import grid

SPACE = """
ntree = {from = 10, to = 100, by = 10}
mtry = [3]
nodesize = [10, 45]
nodedepth = [3, 9]
nsplit = {from = 1, to = 20}
"""


@pytest.mark.slow
def test_race_finds_best_scores_of_exhaustive_search(cmapss_datasets):
    race = grid(write_study(search="race", space=SPACE), out="race")
    exhaustive = grid(write_study(space=SPACE), out="exhaustive")
    assert race.search == "race"
    assert len(race.scores) < len(exhaustive.scores) / 4
    assert len(race.scores.merge(exhaustive.scores)) == len(race.scores)
    for row in race.rows.itertuples():
        ranks = exhaustive.scores[row.metric].rank(ascending=row.metric == "brier")
        assert ranks[exhaustive.scores[row.metric] == row.best].min() <= 5
    pd.testing.assert_frame_equal(grid(write_study(search="race", space=SPACE), out="race").rows, race.rows)


@pytest.mark.slow
def test_race_in_format_2_resumes_as_successive_halving(cmapss_datasets):
    halving = grid(write_study(search="halving", space=SPACE), out="run")
    manifest = json.loads(Path("run/manifest.json").read_text()) | {"format": 2}
    manifest["settings"]["study"]["search"] = "race"
    Path("run/manifest.json").write_text(json.dumps(manifest))
    resumed = grid(write_study(search="race", space=SPACE), out="run")
    assert resumed.search == "halving"
    pd.testing.assert_frame_equal(resumed.rows, halving.rows)
