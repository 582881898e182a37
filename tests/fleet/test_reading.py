"""Every format variant of a table gives the clean file's data, and every defect a descriptive error."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_pump_table
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.datasets.cmapss import find_subset_file
from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.features.encoding import FeatureEncoder
from harness.features.samples import build_episode_samples, describe_input, encode_dataset
from harness.fleet.schema import TableSchema
from harness.io.cells import read_numbers
from harness.io.reading import read_table
from harness.model_selection.problem import build_valid_problem

CLEAN_TABLE = make_pump_table()
CLEAN_CSV = CLEAN_TABLE.to_csv(index=False)


def load_content(content, name="fleet.csv", **columns):
    if not isinstance(content, pd.DataFrame):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    source = content if isinstance(content, pd.DataFrame) else name
    return load_fleet(source, TableSchema.from_mapping({"time": "hours", "event": "failed"} | columns))


def assert_matches_clean_fleet(fleet):
    actual, expected = (
        encode_dataset(build_episode_samples(source_fleet), np.arange(len(CLEAN_TABLE)))
        for source_fleet in (fleet, load_content(CLEAN_CSV))
    )
    assert actual.compute_digest() == expected.compute_digest()


def format_european_number(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def replace_cell(column, row, value):
    frame = CLEAN_TABLE.astype({column: object})
    frame.loc[row, column] = value
    return frame.to_csv(index=False)


FORMAT_VARIANTS = {
    "semicolons and decimal commas": CLEAN_TABLE.to_csv(index=False, sep=";", decimal=","),
    "thousands points": CLEAN_TABLE.assign(
        **{column: CLEAN_TABLE[column].map(format_european_number) for column in ("hours", "vibration")}
    )
    .assign(load=CLEAN_TABLE["load"].astype(int).map(format_european_number))
    .to_csv(index=False, sep=";"),
    "thousands commas": CLEAN_TABLE.assign(load=CLEAN_TABLE["load"].astype(int).map("{:,}".format)).to_csv(
        index=False
    ),
    "tabs, in UTF-16": CLEAN_TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "typographic minus signs": CLEAN_CSV.replace(",-", ",\u2212"),
    "a BOM": CLEAN_CSV.encode("utf-8-sig"),
    "a title": "Pumps, all sites\n\nExported:,2024\n" + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\nP-0005", "\n\n  \n,,,,,,\nP-0005") + "\n\n",
    "totals": CLEAN_CSV + f"Total,{CLEAN_TABLE['hours'].sum():.1f},,,,,\n",
    "capitals": CLEAN_CSV.upper(),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "a trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "an index": CLEAN_TABLE.to_csv(),
    "reversed columns": CLEAN_TABLE.iloc[:, ::-1].to_csv(index=False),
    "1 and 0": CLEAN_CSV.replace("yes", "1.0").replace(",no,", ",0,"),
    "true and false": CLEAN_CSV.replace("yes", "TRUE").replace(",no,", ",False,"),
    "a DataFrame": CLEAN_TABLE.assign(
        failed=CLEAN_TABLE["failed"] == "yes", site=CLEAN_TABLE["site"].astype("category")
    ),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variant_matches_clean_file(variant):
    assert_matches_clean_fleet(load_content(FORMAT_VARIANTS[variant]))


def test_parquet_gzip_and_excel_match_clean_file():
    assert_matches_clean_fleet(load_content(CLEAN_TABLE.to_parquet(), "fleet.parquet"))
    assert_matches_clean_fleet(load_content(gzip.compress(CLEAN_CSV.encode()), "fleet.csv.gz"))
    with pd.ExcelWriter("book.xlsx") as workbook:
        pd.DataFrame({"note": ["read me"]}).to_excel(workbook, sheet_name="About")
        dated = CLEAN_TABLE.assign(installed=pd.to_datetime(CLEAN_TABLE["installed"]))
        dated.to_excel(workbook, sheet_name="Pumps", index=False, startrow=2, startcol=1)
    assert_matches_clean_fleet(load_content(Path("book.xlsx").read_bytes(), "fleet.XLSX"))
    as_text = CLEAN_TABLE.assign(
        load=CLEAN_TABLE["load"].astype(int).map(format_european_number),
        hours=CLEAN_TABLE["hours"].map(format_european_number),
    )
    as_text.to_excel("text.xlsx", index=False)
    assert_matches_clean_fleet(load_content(Path("text.xlsx").read_bytes(), "fleet.xlsx"))


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.decimals(-(10**7), 10**7, places=2), min_size=1), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_numbers_are_parsed_in_any_locale(values, separators):
    texts = [f"{value:,.2f}".translate(str.maketrans(",.", separators)) for value in values]
    assert read_numbers(read_table(pd.DataFrame({"x": texts})), "x").values.tolist() == list(
        map(float, values)
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (replace_cell("hours", 12, "n/a"), 'fleet.csv, row 14, column "hours": "n/a" is not a number'),
        (replace_cell("hours", 0, -5), "row 2.*negative"),
        (replace_cell("failed", 3, ""), "row 5.*an empty cell"),
        (replace_cell("vibration", 3, "about 2"), 'row 5, column "vibration".*categorical='),
        (CLEAN_CSV.replace("yes", "2").replace(",no,", ",1,"), r'"2" \(\d+\), "1" \(\d+\).*event_value='),
        (CLEAN_CSV.replace("yes", "no"), "no unit failed"),
        (CLEAN_CSV.replace("hours", "huors"), "Did you mean 'huors'"),
        (
            CLEAN_CSV.replace("hours,", "age,").replace("failed", "state").replace("yes", "failed"),
            "Unknown column 'hours'.*age",
        ),
        (CLEAN_CSV.replace("load", "Site"), '2 columns named "site"'),
        (CLEAN_CSV + "Total,99999,,,,,\n", "row 92.*looks like a row of totals"),
        (CLEAN_CSV[:-25], "row 91: . cell"),
        (replace_cell("site", 3, "x").replace(",x,", ',"x,'), "row 5: a quotation mark"),
        ("hours;failed;x\n1.200;1;3\n2.500;0;4\n", "could be 1.2 or 1200"),
        (CLEAN_CSV.splitlines()[0], "no rows"),
        ("", "empty"),
        (bytes(range(129, 256)) * 9 + b"\0", "fleet.csv"),
    ],
)
def test_invalid_file_raises_descriptive_error(content, message):
    with pytest.raises(InputError, match=message):
        load_content(content)


def test_nonstandard_event_values_must_be_declared():
    with pytest.raises(InputError, match="event_value="):
        load_content(CLEAN_CSV.replace("failed", "censored"), event="censored")
    assert_matches_clean_fleet(
        load_content(CLEAN_CSV.replace("yes", "Broke").replace(",no,", ",running,"), event_value="broke")
    )
    with pytest.raises(InputError, match='has no "broken"'):
        load_content(CLEAN_CSV, event_value="broken")


def test_unsafe_columns_are_excluded_and_reported():
    failed = CLEAN_TABLE["failed"] == "yes"
    extra = {
        "days": CLEAN_TABLE["hours"] / 24,
        "cause": np.where(failed, np.resize(["seal", "bearing"], len(CLEAN_TABLE)), ""),
        "repair cost": failed * CLEAN_TABLE["load"],
        "work order no": np.random.default_rng(0).permutation(10**5)[: len(CLEAN_TABLE)],
    }
    fleet = load_content(CLEAN_TABLE.assign(**extra))
    assert list(build_episode_samples(fleet).features) == ["load", "site", "vibration"]
    assert set(fleet.excluded_columns) == {"serial", "installed", *extra}
    assert all(f'"{name}"' in " ".join(fleet.describe_data()) for name in fleet.excluded_columns)
    assert "days" in build_episode_samples(load_content(CLEAN_TABLE.assign(**extra), keep="days")).features


def test_imputation_uses_only_training_rows():
    frame = CLEAN_TABLE.assign(
        load=[1, 2, 3, np.inf, *[1000.0] * 85, np.nan], site=["a", "a", "b", "b", *"c" * 85, ""]
    )
    fleet = load_content(frame.to_csv(index=False))
    assert "3 blank or infinite" in describe_input(fleet, build_episode_samples(fleet))[-1]
    encoded = encode_dataset(build_episode_samples(fleet), np.arange(4))
    assert (encoded.levels, encoded.features[[0, 2, 4, -1], 1].tolist()) == ((0, 2, 0), [0, 1, 2, 0])
    data = encode_dataset(build_episode_samples(fleet), np.arange(4), factors=False)
    assert data.names == ("load", "site=b", "vibration")
    assert data.features[[2, 3, 4, -1], :2].tolist() == [[3, 1], [2, 1], [1000, 0], [2, 0]]
    assert (
        'never saw: "c"'
        in FeatureEncoder.from_features(build_episode_samples(fleet).features[:4]).describe_imputations(
            build_episode_samples(fleet).features
        )[0]
    )


def make_log(lives=(3, 5, 8, 9)):
    rows = [
        (f"u{index}", time, time == life and life < 9, 10 * time + index / 4)
        for index, life in enumerate(lives)
        for time in range(1, life + 1)
    ]
    return pd.DataFrame(rows, columns=["pump", "hours", "failed", "wear"])


@pytest.mark.parametrize("flag_every_row", [False, True])
def test_landmark_samples_use_only_earlier_readings(flag_every_row):
    frame = make_log().sample(frac=1, random_state=0).sort_values("pump", kind="stable")
    if flag_every_row:
        frame["failed"] = frame.groupby("pump")["failed"].transform("any")
    units = build_episode_samples(load_content(frame, unit="pump", landmark=4.5))
    assert units.features["wear"].tolist() == [40.25, 40.5, 40.75]
    assert (units.time.tolist(), units.event.tolist()) == ([0.5, 3.5, 4.5], [True, True, False])
    assert build_episode_samples(load_content(frame, unit="pump", layout="log")).features[
        "wear"
    ].tolist() == [
        10,
        10.25,
        10.5,
        10.75,
    ]


def test_log_with_readings_after_failure_is_rejected():
    frame = make_log(range(3, 16))
    frame.loc[1, "failed"] = True
    with pytest.raises(InputError, match=r"row 2.*runs on after failing"):
        load_content(frame, unit="pump")


def test_repeated_units_must_be_declared_and_never_straddle_folds():
    frame = CLEAN_TABLE.assign(serial=np.arange(len(CLEAN_TABLE)) // 3)
    with pytest.raises(InputError, match="unit="):
        load_content(frame)
    problem = build_valid_problem(
        "", build_episode_samples(load_content(frame, unit="serial", layout="lives"))
    )
    for split_problem in (problem, problem.select_samples(problem.split(1)[0].train)):
        for fold in split_problem.split(2):
            assert not set(split_problem.data.group[fold.train]) & set(split_problem.data.group[fold.test])


def test_cmapss_text_needs_no_column_names(cmapss_datasets):
    fleet = load_fleet(find_subset_file("FD001", None), TableSchema(landmark=100))
    assert (len(build_episode_samples(fleet)), build_episode_samples(fleet).event.sum(), fleet.layout) == (
        100,
        100,
        "log",
    )


def test_too_few_failures_are_rejected_before_training():
    with pytest.raises(InputError, match="5 folds need 10"):
        build_valid_problem("", build_episode_samples(load_content(CLEAN_TABLE[:9])))
