"""The vectorized cell parsers agree with the scalar ones."""

import numpy as np
import pandas as pd
import pytest

from harness.io.cells import normalize_labels, read_labels
from harness.io.number_formats import parse_by_separator, parse_number
from harness.io.table import Table

FRAGMENTS = [*"0001159..,,--+eE  '()$%€aZ\t\n\u2212\uff11\u0663\u00a0\u00df\u0130", "234", "000",
          "inf", "INFINITY", "n/a", "NA", "9" * 30, "e308"]  # fmt: skip


def make_random_strings(seed, count):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(FRAGMENTS, length)) for length in rng.integers(0, 6, count)]


@pytest.mark.parametrize("seed", range(3))
def test_vectorized_numbers_match_scalar_parser(seed):
    cells = [*make_random_strings(seed, 10_000), "1,234e5", "-1.234", "0,234", "1234.567", "(1.5)", "$ 5-"]
    for separator, values in parse_by_separator(pd.Series(cells, dtype="string")).items():
        np.testing.assert_array_equal(values, [parse_number(text, separator) for text in cells])


@pytest.mark.parametrize(
    "cells",
    [
        make_random_strings(0, 10_000),
        make_random_strings(1, 10_000),
        ["1", "2.0", "NA", "-"],
        ["EU", "NA", "-"],
        [""],
    ],
)
def test_vectorized_labels_match_scalar_normalization(cells):
    cells = [text for text in cells if "''" not in text]  # a ditto separator
    table = Table("", pd.DataFrame({"x": cells}, dtype="string"))
    assert read_labels(table, "x").tolist() == normalize_labels(cells)


def test_nul_padding_is_not_part_of_a_label():
    assert normalize_labels(["North\0\0", "north"]) == ["north", "north"]
