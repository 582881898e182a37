"""Encoding features as numbers, with statistics from the training rows alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.features.conditions import RegimeNormalizer, fit_regime_normalizer
from harness.io.cells import MISSING_MARKERS

# A rarer level gets no one-hot column, and is treated as unseen.
MAX_ONE_HOT_LEVELS, MIN_ROWS_PER_LEVEL = 30, 2
# Likewise for a factor. With more, the number of its subsets overflows, in R too.
MAX_FACTOR_LEVELS = 1000
CELLS_PER_BLOCK = 100_000
# Columns of doubles, in which NaN and infinity are missing, and categoricals of labels.
type Features = pd.DataFrame | Mapping[str, Any]


class ColumnEncoder(NamedTuple):
    """Encodes one numeric or categorical column.

    Attributes
    ----------
    column : str
        The column's name.
    fill_value : float or None
        The training median, which replaces a missing number. None for a categorical column.
    one_hot_levels : tuple of str
        The levels that have a one-hot column.
    seen_levels : tuple of str
        All training levels, by descending frequency. The first replaces a missing value.
    training_range : tuple of float
        The minimum and maximum of a numeric column. Empty if it had no value.
    factor_levels : tuple of str
        The levels as a factor, in the order of their codes.
    is_ordered : bool
        Whether the factor is ordered. Its codes are then numbers from 1, as in R.
    is_exact_match : bool
        Whether labels are matched without normalization.
    """

    column: str
    fill_value: float | None
    one_hot_levels: tuple[str, ...]
    seen_levels: tuple[str, ...]
    training_range: tuple[float, ...] = ()
    factor_levels: tuple[str, ...] = ()
    is_ordered: bool = False
    is_exact_match: bool = False

    @staticmethod
    def from_values(name: str, values: Any) -> ColumnEncoder:
        """Fit an encoder on a column's training `values`."""
        if values.dtype == np.float64:
            return _fit_numeric_encoders({name: values}, [name])[name]
        codes, labels = _get_codes_and_labels(values)
        counts = dict(
            zip(labels, np.bincount(codes + 1, minlength=len(labels) + 1)[1:].tolist(), strict=True)
        )
        seen_levels = tuple(
            sorted(filter(counts.get, labels), key=lambda level: (-counts[level], level))
        ) or ("",)
        frequent_levels = [
            level for level in seen_levels[:MAX_ONE_HOT_LEVELS] if counts.get(level, 0) >= MIN_ROWS_PER_LEVEL
        ]
        # Two levels need only one column. An unseen level is then encoded like the more frequent one.
        one_hot_levels = seen_levels[1:] if len(seen_levels) == 2 else frequent_levels
        is_ordered = bool(values.dtype.ordered)
        most_frequent = set(seen_levels[:MAX_FACTOR_LEVELS])
        factor_levels = (
            tuple(level for level in labels if is_ordered or level in most_frequent) or seen_levels
        )
        return ColumnEncoder(
            name,
            None,
            tuple(sorted(one_hot_levels)) or seen_levels[:1],
            seen_levels,
            (),
            factor_levels,
            is_ordered,
        )

    @property
    def names(self) -> list[str]:
        """The names of the column's one-hot features, or its own name if it is numeric."""
        return [f"{self.column}={level}" for level in self.one_hot_levels] or [self.column]

    def find_missing(self, values: Any) -> np.ndarray:
        """Return a mask of the missing `values`."""
        if self.fill_value is not None:
            return np.asarray(~np.isfinite(values))
        codes, labels = _get_codes_and_labels(values)
        return np.array([*map(self._is_missing_marker, labels), True])[codes]

    def _is_missing_marker(self, label: str) -> bool:
        """Return whether `label` is a marker such as NA, which is a level only if training had it."""
        return label in MISSING_MARKERS and label not in self.seen_levels

    def find_unseen_levels(self, values: Any) -> list[str]:
        """Return the levels of `values` that are not in `seen_levels`."""
        codes, labels = _get_codes_and_labels(values)
        present = {labels[code] for code in np.flatnonzero(np.bincount(codes + 1)[1:])}
        return sorted(
            label for label in present - set(self.seen_levels) if not self._is_missing_marker(label)
        )

    def find_out_of_range(self, values: Any) -> np.ndarray:
        """Return a mask of the values beyond the training range by over half its width.

        If the training minimum is clearly positive, a value under a tenth of it counts too.
        """
        if not self.training_range:
            return np.zeros(len(values), bool)
        minimum, maximum = self.training_range
        margin = (maximum - minimum) / 2
        lower_bound = max(minimum - margin, minimum / 10) if minimum > maximum / 100 > 0 else minimum - margin
        return np.asarray((values < lower_bound) | (values > maximum + margin))

    def encode_one_hot(self, values: Any) -> list[np.ndarray]:
        """Return a boolean array for each of `one_hot_levels`."""
        missing = self.find_missing(values)
        return [
            np.asarray(values == level) | (missing & (level == self.seen_levels[0]))
            for level in self.one_hot_levels
        ]

    def encode_factor(self, values: Any) -> np.ndarray:
        """Return the factor codes of `values`. An unseen level has the code after the last."""
        codes, labels = _get_codes_and_labels(values)
        code_by_level = {level: code for code, level in enumerate(self.factor_levels)}
        mode = self.seen_levels[0]
        # The last element is for code -1, which is a missing value.
        imputed_labels = [*(mode if self._is_missing_marker(label) else label for label in labels), mode]
        factor_codes = [code_by_level.get(label, len(self.factor_levels)) for label in imputed_labels]
        return (np.array(factor_codes) + self.is_ordered)[codes]


class FeatureEncoder(NamedTuple):
    """Encodes a table of features as a numeric array.

    Attributes
    ----------
    column_encoders : tuple of ColumnEncoder
    normalizer : RegimeNormalizer or None
        Removes the effect of operating conditions from the numeric columns.
    factors : bool
        Whether a categorical column becomes one column of codes, and not one-hot columns.
    """

    column_encoders: tuple[ColumnEncoder, ...]
    normalizer: RegimeNormalizer | None = None
    factors: bool = False

    @staticmethod
    def from_features(features: Features, conditions: Sequence[str] = ()) -> FeatureEncoder:
        """Fit an encoder on training rows.

        Parameters
        ----------
        features : DataFrame or mapping of columns
            Floats, with NaN or infinity for missing, and categoricals.
        conditions : sequence of str
            The columns that are operating conditions.

        Returns
        -------
        FeatureEncoder
        """
        numeric_encoders = _fit_numeric_encoders(
            features, [name for name, values in features.items() if values.dtype == np.float64]
        )
        encoding = FeatureEncoder(
            tuple(
                numeric_encoders.get(name) or ColumnEncoder.from_values(name, values)
                for name, values in features.items()
            )
        )
        if not conditions:
            return encoding
        return encoding._replace(
            normalizer=fit_regime_normalizer(
                encoding.transform_without_imputation(features), encoding.get_feature_indices(conditions)
            )
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the encoded features."""
        if self.factors:
            return tuple(encoder.column for encoder in self.column_encoders)
        return tuple(name for encoder in self.column_encoders for name in encoder.names)

    @property
    def levels(self) -> tuple[int, ...]:
        """The level counts of the encoded features, as in `SurvivalDataset.levels`."""
        counts = (
            tuple(0 if encoder.is_ordered else len(encoder.factor_levels) for encoder in self.column_encoders)
            if self.factors
            else ()
        )
        return counts if any(counts) else ()

    @property
    def source_column_indices(self) -> np.ndarray:
        """For each of `names`, its index in `column_encoders`."""
        return np.repeat(
            np.arange(len(self.column_encoders)),
            [1 if self.factors else len(encoder.names) for encoder in self.column_encoders],
        )

    def get_feature_indices(self, columns: Sequence[str]) -> list[int]:
        """Return the indices of the encoded features that come from `columns`."""
        return [
            feature_index
            for feature_index, column_index in enumerate(self.source_column_indices)
            if self.column_encoders[column_index].column in columns
        ]

    def transform_without_imputation(self, features: Features, dtype: type = np.float64) -> np.ndarray:
        """Return an array of shape (n_rows, len(names)) in which missing numbers stay missing."""
        if self.factors:
            is_missing = np.transpose(
                [encoder.find_missing(features[encoder.column]) for encoder in self.column_encoders]
            )
            return np.where(is_missing, np.nan, self._replace(normalizer=None).transform(features))
        encoded: np.ndarray = np.empty((_count_rows(features), len(self.names)), dtype, order="F")
        for encoder, first_index in zip(
            self.column_encoders,
            self.source_column_indices.searchsorted(range(len(self.column_encoders))),
            strict=True,
        ):
            values = features[encoder.column]
            encoded[:, first_index : first_index + len(encoder.names)] = np.transpose(
                encoder.encode_one_hot(values) if encoder.fill_value is None else [values]
            )
        return encoded

    def transform(self, features: Features) -> np.ndarray:
        """Return a finite array of shape (n_rows, len(names)), imputed and adjusted for operating conditions."""
        columns, fill_values = [], []
        for encoder in self.column_encoders:
            values = features[encoder.column]
            encoded_columns = [values]
            if encoder.fill_value is None:
                encoded_columns = (
                    [encoder.encode_factor(values)] if self.factors else encoder.encode_one_hot(values)
                )
            columns += encoded_columns
            fill_values += [encoder.fill_value or 0.0] * len(encoded_columns)
        by_column = np.array(columns, np.float64).reshape(len(columns), _count_rows(features))
        np.copyto(by_column, np.array(fill_values)[:, None], where=~np.isfinite(by_column))
        encoded = np.ascontiguousarray(by_column.T)
        if self.normalizer:
            # A reading that is missing, or whose conditions are, is imputed with the training mean.
            one_hot_encoding = self._replace(factors=False)
            numeric_columns = [
                encoder.column for encoder in self.column_encoders if encoder.fill_value is not None
            ]
            corrected = self.normalizer.remove_condition_effects(
                one_hot_encoding.transform_without_imputation(features)
            )
            corrected = np.where(np.isnan(corrected), self.normalizer.mean, corrected)
            encoded[:, self.get_feature_indices(numeric_columns)] = corrected[
                :, one_hot_encoding.get_feature_indices(numeric_columns)
            ]
        return encoded

    def describe_imputations(self, features: Features, filled: bool = True) -> list[str]:
        """Return notes on unseen levels, on missing markers that are levels and, if `filled`, on imputed cells."""
        numeric_blocks = _iter_numeric_blocks(
            features, [encoder.column for encoder in self.column_encoders if encoder.fill_value is not None]
        )
        notes = []
        missing_count = sum(int(np.count_nonzero(~np.isfinite(block))) for _, block in numeric_blocks)
        for encoder in (encoder for encoder in self.column_encoders if encoder.fill_value is None):
            values = features[encoder.column]
            missing_count += int(encoder.find_missing(values).sum())
            if unseen_levels := encoder.find_unseen_levels(values):
                level_list = ", ".join(f'"{level}"' for level in unseen_levels[:5]) + (
                    ", ..." if len(unseen_levels) > 5 else ""
                )
                notes.append(f'Column "{encoder.column}" has levels that training never saw: {level_list}.')
            for marker in (level for level in encoder.seen_levels if level and level in MISSING_MARKERS):
                notes.append(
                    f'In column "{encoder.column}", "{marker}" is a level. Only an empty cell is missing.'
                )
        if missing_count and filled:
            notes.append(
                f"{missing_count:,} blank or infinite cell(s) get the training rows' median or commonest level."
            )
        return notes


def _iter_numeric_blocks(features: Features, names: list[str]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield names and copies of shape (n_columns, n_rows). Blocks avoid a slow call for each short column."""
    columns_per_block = max(1, CELLS_PER_BLOCK // max(_count_rows(features), 1)) if names else 1
    for start in range(0, len(names), columns_per_block):
        block_names = names[start : start + columns_per_block]
        yield block_names, np.array([features[name] for name in block_names], np.float64)


def _fit_numeric_encoders(features: Features, names: list[str]) -> dict[str, ColumnEncoder]:
    encoders = {name: ColumnEncoder(name, 0.0, (), ()) for name in names}
    for block_names, block in _iter_numeric_blocks(features, names):
        is_finite = np.isfinite(block)
        block[~is_finite] = np.inf
        block.sort()
        for name, sorted_values, finite_count in zip(
            block_names, block, is_finite.sum(axis=1).tolist(), strict=True
        ):
            if finite_count:
                training_range = sorted_values.item(0), sorted_values.item(finite_count - 1)
                encoders[name] = ColumnEncoder(
                    name, sorted_values.item(finite_count // 2), (), (), training_range
                )
    return encoders


def _get_codes_and_labels(values: Any) -> tuple[np.ndarray, list[str]]:
    """Return the codes, -1 where missing, and the levels. pandas' own methods cost more than a small forest."""
    category = values.array if isinstance(values, pd.Series) else values
    return category.codes.astype(np.intp), category.categories.tolist()


def _count_rows(features: Features) -> int:
    return len(features) if isinstance(features, pd.DataFrame) else len(next(iter(features.values())))
