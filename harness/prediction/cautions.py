"""The cautions that a forecast can carry, besides those for faults in a unit's history."""

from collections.abc import Collection
from enum import StrEnum

import numpy as np
import pandas as pd

from harness.features.encoding import FeatureEncoder

# Below this survival probability, a curve is flat for lack of data, not for lack of risk.
MIN_PEER_FRACTION = 0.1


class PredictionWarning(StrEnum):
    """A value of the column `caution`."""

    OUTLIVED_PEERS = "outlived peers"
    AFTER_TRAINING_RANGE = "past the data"
    BEFORE_TRAINING_RANGE = "before the data"
    OUT_OF_RANGE = "outside training"
    NO_READING = "no reading"
    FAILED = "has failed"
    PAST_THRESHOLD = "past threshold"


DESCRIPTIONS = {
    PredictionWarning.OUTLIVED_PEERS: (
        f"under {MIN_PEER_FRACTION:.0%} of similar units got this far, so the chances shown may be too low"
    ),
    PredictionWarning.AFTER_TRAINING_RANGE: (
        "a horizon ends after the longest training time, so that chance is unknown and left empty"
    ),
    PredictionWarning.BEFORE_TRAINING_RANGE: (
        "no training unit was observed at this age, so the chances shown may be too low"
    ),
    PredictionWarning.OUT_OF_RANGE: "a value is far outside the training range, so the model is extrapolating",
    PredictionWarning.NO_READING: "the log does not cover the landmark for this unit, so it has no forecast",
    PredictionWarning.FAILED: "every unit in the file has failed, so each is forecast as it stood at its last row",
    PredictionWarning.PAST_THRESHOLD: (
        "a reading has already reached a threshold, so the unit has failed and is not among the expected "
        "failures. If it was renewed since, give its new life a name of its own"
    ),
}


def find_out_of_range(
    encoding: FeatureEncoder, features: pd.DataFrame, exempt_columns: Collection[str] = ()
) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the rows with a value far outside the training range, and a note on each such column."""
    mask, notes = np.zeros(len(features), bool), []
    for encoder in encoding.column_encoders:
        if encoder.column in exempt_columns:
            continue
        values = features[encoder.column]
        if (is_outside := encoder.find_out_of_range(values)).any():
            mask |= is_outside
            notes.append(
                f'Column "{encoder.column}" ran from {encoder.training_range[0]:g} to '
                f"{encoder.training_range[1]:g} in training, and has "
                f"{is_outside.sum():,} value(s) such as {values[is_outside].iloc[0]:g}. Is it in other units?"
            )
    return mask, notes


def join_cautions(flags: pd.DataFrame) -> np.ndarray:
    """Return, for each row, the names of the columns that are true."""
    bitmasks, index = np.unique(flags.to_numpy() @ 2 ** np.arange(flags.shape[1]), return_inverse=True)
    texts = ["; ".join(name for bit, name in enumerate(flags) if bitmask >> bit & 1) for bitmask in bitmasks]
    return np.array(texts)[index]
