"""Reading a study's `fold_column`, which gives either cross-validation folds or a holdout split."""

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.event_coding import FALSE_LABELS, TRUE_LABELS
from harness.io.table import tokenize_name
from harness.survival.dataset import TRAIN_ONLY

TRAIN_WORDS = {"train", "training", "trn", "learn", "learning", "fit", "derivation"}
TEST_WORDS = {"test", "testing", "tst", "holdout", "held", "val", "valid", "validation", "eval", "evaluation"}
BOOLEANS = dict.fromkeys(TRUE_LABELS, True) | dict.fromkeys(FALSE_LABELS, False)


def read_predefined_folds(column: pd.Series) -> tuple[np.ndarray, str]:
    """Convert a column's values to fold codes.

    Two values that name a training set and a test set, or a boolean column named for one, give a holdout
    split. Its training rows are never scored.

    Returns
    -------
    fold : ndarray of int
        Each row's fold from 0, or `TRAIN_ONLY`.
    note : str
        How the column was interpreted.

    Raises
    ------
    InputError
        If a row has no value, or if the values name a training set but no single test set.
    """
    if column.hasnans:
        raise InputError(f'Column "{column.name}" holds the folds, so every row needs one.')
    codes, values = pd.factorize(column, sort=True)
    labels = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
    is_training = _mark_training_labels(str(column.name), labels)
    if not any(is_training):
        return codes, f'Column "{column.name}" gives the folds, and is no feature.'
    if sorted(is_training) != [False, True]:
        raise InputError(
            f'Column "{column.name}" has the values {", ".join(labels[:12])}. Expected either one training and '
            "one test value, or fold labels such as 1, 2, 3, each of which is tested in turn. Merge or remove the rest."
        )
    train_code = is_training.index(True)
    note = (
        f'Column "{column.name}" gives a holdout split, and is no feature: models are trained on '
        f'"{labels[train_code]}" and scored on "{labels[1 - train_code]}" alone.'
    )
    return np.where(codes == train_code, TRAIN_ONLY, 0), note


def _mark_training_labels(name: str, labels: list[str]) -> list[bool]:
    words = [set(tokenize_name(label)) for label in labels]
    if any(is_training := [bool(label_words & TRAIN_WORDS) for label_words in words]) or len(labels) != 2:
        return is_training
    if sum(is_test := [bool(label_words & TEST_WORDS) for label_words in words]) == 1:
        return [not flag for flag in is_test]
    flags = [BOOLEANS.get(label.lower()) for label in labels]
    names_train, names_test = (bool(set(tokenize_name(name)) & known) for known in (TRAIN_WORDS, TEST_WORDS))
    if set(flags) == {True, False} and (names_train or names_test) and "fold" not in tokenize_name(name):
        if names_train and names_test:
            raise InputError(
                f'Column "{name}" does not say which of {" and ".join(labels)} is the training set. '
                'Write "train" and "test".'
            )
        return [flag == names_train for flag in flags]
    return is_training
