from pathlib import Path

import pytest

from harness.exceptions import InputError
from harness.forest.hyperparameters import Hyperparameters
from harness.studies.study import Study

DATA_TABLE = '\n[data.a]\ncmapss = "FD001"\n'


def parse_study(text):
    Path("s.toml").write_text(text + DATA_TABLE)
    return Study.from_file("s.toml")


def test_table3_space_matches_paper():
    space = Study.from_file("table3").build_space("FD001", 16)
    assert space.size == 330_000
    assert space.values["ntree"] == tuple(range(100, 2000, 200))


def test_default_scoring_is_paired_and_stratified():
    scoring = parse_study("").scoring
    assert (scoring.protocol, scoring.stratified, scoring.metrics) == ("paired", True, "horizon")


def test_space_deduplicates_equivalent_values():
    space = parse_study('[space]\nmtry = [2, "none", 3, 9, 12]\nnodedepth = ["none", 2]').build_space("a", 9)
    expected = [Hyperparameters(mtry=mtry, nodedepth=depth) for mtry in (2, 3, 9) for depth in (None, 2)]
    assert list(space) == expected
    assert set(space.sample_configurations(99, seed=1)) == set(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[space]\nnodsize = [1]", "Did you mean 'nodesize'"),
        ("[space]\nntree = [0]", "ntree must be a whole number from 1"),
        ("[space]\nntree = [1.5]", "not 1.5"),
        ("[space]\nntree = []", "needs from 1"),
        ("[space]\nntree = {from = 1}", "Write a range"),
        ("[space]\nnsplit = {from = 1, to = 2000000000}", "10,000 values"),
        ('[default]\nsplitrule = "log-rank"', "Did you mean 'logrank'"),
        ("[scoring]\nfolds = 1", "scoring.folds: .*not 1"),
        ("[scorring]", "Did you mean 'scoring'"),
        ('name = "../up"', "name"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_invalid_setting_error_names_file_and_cause(text, message):
    with pytest.raises(InputError, match=f"s.toml.*{message}"):
        parse_study(text)


def test_oversized_space_is_rejected():
    study = parse_study("[space]\nntree = {from = 1, to = 9000}\nnsplit = {from = 1, to = 9000}")
    with pytest.raises(InputError, match="limit is 5,000,000"):
        study.build_space("a", 5)
