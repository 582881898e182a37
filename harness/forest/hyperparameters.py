"""The forest's hyperparameters, with randomForestSRC's names and semantics."""

import math
import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError, make_unknown_name_error
from harness.survival.dataset import AnyDataset
from harness.utils.seeds import MAX_R_INTEGER

SINGLE_CAUSE_RULES = ("logrank", "logrankscore", "bs.gradient", "random")
COMPETING_RISKS_RULES = ("logrankCR", "logrank", "random")
SPLIT_RULES = (*SINGLE_CAUSE_RULES, "logrankCR")
SAMPLE_TYPES = ("swor", "swr")
# The protocols that derive tree seeds from `seed`, named as in R's `rfsrc.RNGversion`.
RNG_VERSIONS = ("3.2.3", "3.10.0")
DEFAULT_RNG_VERSION = RNG_VERSIONS[0]
DEFAULT_SAMPLE_FRACTION = 0.632
MAX_TREES = 100_000
MAX_DRAWS_PER_ROW = 100


class Hyperparameters(NamedTuple):
    """An immutable configuration of the forest. Construction does not validate it.

    Parameters
    ----------
    ntree : int, default=500
        The number of trees, from 1 to 100,000.
    mtry : int or float, default=None
        The number of candidate features at each node. A float in (0, 1] is a fraction of the features, rounded up.
        None means ceil(sqrt(n_features)).
    nodesize : int or float, default=15
        A node is split only if it has at least ``2 * nodesize`` rows. A float in (0, 1] is a fraction of the
        training rows, rounded up.
    nodedepth : int, default=None
        The maximum depth, where the root has depth 0. None means no limit.
    nsplit : int, default=10
        The number of random thresholds, or subsets of levels, tried for each candidate feature. 0 means all
        thresholds.
    splitrule : {"logrank", "logrankscore", "bs.gradient", "random", "logrankCR"}, default="logrank"
        The split criterion. Competing risks allow "logrankCR", "logrank" and "random".
    ntime : int or tuple of float, default=0
        The number of event times at which curves are evaluated, or the times themselves. 0 means all.
    samptype : {"swor", "swr"}, default=None
        Sampling without or with replacement. None means "swor", or "swr" with `case_wt`.
    sampsize : int or float, default=None
        The size of each tree's sample. A float in (0, 1] is a fraction of the training rows. None means 0.632, or
        1.0 with "swr".
    cause : int or tuple of float, default=None
        The 1-based index of the cause that the split criterion targets, or a weight for each cause. None means
        equal weights.
    case_wt : str, default=None
        The name of the column of sampling weights.
    rng_version : {"3.2.3", "3.10.0"}, default="3.2.3"
        How the trees' seeds are derived from the forest's seed, as R's ``rfsrc.RNGversion``. "3.10.0" is the
        default of randomForestSRC from that version on, and "3.2.3" is the only protocol of earlier ones.

    Examples
    --------
    >>> from harness import Hyperparameters
    >>> print(Hyperparameters(mtry=1.0, nodesize=5))
    ntree 500, mtry 1.0, nodesize 5, nsplit 10, splitrule logrank
    >>> Hyperparameters(samptype="swr").given["samptype"]
    'swr'
    """

    ntree: int = 500
    mtry: float | None = None
    nodesize: float = 15
    nodedepth: int | None = None
    nsplit: int = 10
    splitrule: str = "logrank"
    ntime: int | tuple[float, ...] = 0
    samptype: str | None = None
    sampsize: float | None = None
    cause: int | tuple[float, ...] | None = None
    case_wt: str | None = None
    rng_version: str = DEFAULT_RNG_VERSION

    @staticmethod
    def from_r_defaults(feature_count: int, cause_count: int = 1) -> Hyperparameters:
        """Return R's defaults, with `mtry` and `splitrule` resolved for the data.

        Parameters
        ----------
        feature_count : int
            The number of features.
        cause_count : int, default=1
            The number of causes of failure.

        Returns
        -------
        Hyperparameters
        """
        mtry = Hyperparameters().resolve_mtry(feature_count)
        return Hyperparameters(mtry=mtry, splitrule=_get_split_rules(cause_count)[0])

    def validate(self) -> Hyperparameters:
        """Validate each value on its own.

        Returns
        -------
        Hyperparameters
            The same values, converted to built-in types.

        Raises
        ------
        InputError
            Naming the first invalid value.
        """
        if self.splitrule not in SPLIT_RULES:
            raise make_unknown_name_error("splitrule", self.splitrule, SPLIT_RULES)
        if self.samptype not in (None, *SAMPLE_TYPES):
            raise make_unknown_name_error("samptype", self.samptype, SAMPLE_TYPES)
        if self.rng_version not in RNG_VERSIONS:
            raise make_unknown_name_error("rng_version", self.rng_version, RNG_VERSIONS)
        if not isinstance(self.case_wt, str | None):
            raise InputError(f"case_wt must be a column name, not {self.case_wt!r}.")
        return Hyperparameters(
            validate_integer("ntree", self.ntree, 1, MAX_TREES),
            None if self.mtry is None else _validate_count_or_fraction("mtry", self.mtry),
            _validate_count_or_fraction("nodesize", self.nodesize),
            None if self.nodedepth is None else validate_integer("nodedepth", self.nodedepth, 0),
            validate_integer("nsplit", self.nsplit, 0),
            str(self.splitrule),
            _validate_integer_or_sequence("ntime", 0 if self.ntime is None else self.ntime, 0),
            self.samptype and str(self.samptype),
            None if self.sampsize is None else _validate_count_or_fraction("sampsize", self.sampsize),
            None if self.cause is None else _validate_integer_or_sequence("cause", self.cause, 1),
            self.case_wt,
            str(self.rng_version),
        )

    def check_compatibility(self, data: AnyDataset) -> None:
        """Check that the values suit the data. R would ignore a mismatch, or grow another kind of forest.

        Parameters
        ----------
        data : SurvivalDataset
            The training data.

        Raises
        ------
        InputError
            If `splitrule` or `cause` does not match the number of causes, `ntime` is set with delayed entry, or
            `case_wt` is not a column of weights.
        """
        cause_count = len(data.causes.names)
        if self.splitrule not in (rules := _get_split_rules(cause_count)):
            outcome = f"{cause_count} competing causes" if cause_count > 1 else "one cause of failure"
            raise InputError(
                f"splitrule {self.splitrule} is not for {outcome}. Choose from: {', '.join(rules)}."
            )
        if isinstance(self.cause, tuple):
            if len(self.cause) != cause_count or not any(self.cause):
                raise InputError(
                    f"cause must have {cause_count} weight(s), not all 0, got {list(self.cause)}."
                )
        elif (self.cause or 1) > cause_count:
            raise InputError(f"cause must be an index from 1 to {cause_count}, got {self.cause}.")
        if self.ntime and data.follow_up_time is not data.time:
            raise InputError(
                f"ntime must be 0 with entry ages, whose curves use the fleet's event times, got {self.ntime}."
            )
        if self.case_wt is not None and self.case_wt not in data.weights:
            raise make_unknown_name_error("column of weights", self.case_wt, data.weights)

    def resolve_mtry(self, feature_count: int) -> int:
        """Resolve `mtry` to a count.

        Parameters
        ----------
        feature_count : int
            The number of features.

        Returns
        -------
        int
            From 1 to `feature_count`.
        """
        if self.mtry is None:
            return math.ceil(math.sqrt(feature_count))
        return min(resolve_count(self.mtry, feature_count), feature_count)

    @property
    def with_replacement(self) -> bool:
        """Whether each tree's sample is drawn with replacement."""
        return self.samptype == "swr" or (self.samptype is None and self.case_wt is not None)

    def resolve_sample_size(self, row_count: int) -> int:
        """Resolve `sampsize` to a count.

        Parameters
        ----------
        row_count : int
            The number of training rows.

        Returns
        -------
        int
            The size of each tree's sample. Without replacement, it is at most `row_count`.

        Raises
        ------
        InputError
            If the sample would be empty, or would exceed both 100,000 and 100 times `row_count`.
        """
        requested = self.sampsize or (1.0 if self.with_replacement else DEFAULT_SAMPLE_FRACTION)
        size = round(requested * row_count) if isinstance(requested, float) else requested
        if size < 1:
            raise InputError(f"sampsize {requested} gives an empty sample of the {row_count} rows.")
        if size > max(MAX_DRAWS_PER_ROW * row_count, 10**5) and self.with_replacement:
            raise InputError(
                f"sampsize must be at most {MAX_DRAWS_PER_ROW} times the {row_count:,} rows, got {size:,}."
            )
        return size if self.with_replacement else min(size, row_count)

    def compute_max_nodesize(self, row_count: int) -> int:
        """Return the largest `nodesize` at which the root can be split.

        Parameters
        ----------
        row_count : int
            The number of training rows.

        Returns
        -------
        int
        """
        return self.resolve_sample_size(row_count) // 2

    def resolve_cause_weights(self, is_observed: np.ndarray) -> np.ndarray:
        """Resolve `cause` to normalized weights.

        Parameters
        ----------
        is_observed : ndarray of bool, shape (n_causes,)
            Whether each cause occurs in the training rows.

        Returns
        -------
        ndarray of shape (n_causes,)
            Weights that sum to 1, with 0 for an unobserved cause. If `cause` selects only unobserved causes, the
            observed ones have equal weights.
        """
        cause_codes = np.arange(1, len(is_observed) + 1)
        requested = cause_codes == self.cause if isinstance(self.cause, int) else self.cause
        weights = is_observed * np.asarray(1.0 if requested is None else requested, float)
        return weights / weights.sum() if weights.any() else is_observed / is_observed.sum()

    @property
    def given(self) -> dict[str, Any]:
        """The values of `ntree` to `splitrule`, and of each later field that differs from its default."""
        defaults = self._field_defaults
        return {
            name: value
            for name, value in self._asdict().items()
            if name in CORE_HYPERPARAMETER_NAMES or value != defaults[name]
        }

    def __repr__(self) -> str:
        # Stored runs identify tasks by this text, so a later field appears only if it is set.
        return f"Hyperparameters({', '.join(f'{name}={value!r}' for name, value in self.given.items())})"

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.given.items() if value is not None)


HYPERPARAMETER_NAMES = Hyperparameters._fields
CORE_HYPERPARAMETER_NAMES = HYPERPARAMETER_NAMES[
    :6
]  # those of the tunability study, which are columns of every table of a forest's scores


def validate_integer(name: str, value: object, minimum: int, maximum: int = MAX_R_INTEGER) -> int:
    """Validate an integer parameter.

    Parameters
    ----------
    name : str
        The parameter's name, for the error message.
    value : object
        Its value. A bool or a float is refused.
    minimum, maximum : int
        Inclusive bounds.

    Returns
    -------
    int

    Raises
    ------
    InputError
        If `value` is not an integer within the bounds.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(f"{name} must be a whole number from {minimum} to {maximum:,}, not {value!r}.")
    return int(value)


def resolve_count(count_or_fraction: float, total: int) -> int:
    """Resolve a count or a fraction to a count.

    Parameters
    ----------
    count_or_fraction : int or float
        An integer is returned unchanged. A float is a fraction of `total`, rounded up.
    total : int
        The count that corresponds to 1.0.

    Returns
    -------
    int
    """
    if isinstance(count_or_fraction, float):
        return math.ceil(round(count_or_fraction * total, 9))
    return int(count_or_fraction)


def format_hyperparameter(value: Any) -> str:
    """Format a value for display. A float keeps its decimal point: `mtry` 1.0 is every feature, and 1 is one."""
    if pd.isna(value) is True:
        return "none"
    return repr(float(f"{value:.6g}")) if isinstance(value, float) else str(value)


def format_hyperparameters(configuration: Mapping[str, Any]) -> str:
    """Format a configuration as "name value, name value"."""
    return ", ".join(f"{name} {format_hyperparameter(value)}" for name, value in configuration.items())


def warn_if_unsplittable(params: Hyperparameters, row_count: int) -> None:
    """Warn if `nodesize` is too large for any tree to split.

    Parameters
    ----------
    params : Hyperparameters
        A validated configuration.
    row_count : int
        The number of training rows.
    """
    nodesize, max_nodesize = resolve_count(params.nodesize, row_count), params.compute_max_nodesize(row_count)
    if nodesize > max_nodesize:
        warnings.warn(
            f"No tree can split: each grows on {params.resolve_sample_size(row_count)} of the {row_count} rows, and "
            f"nodesize {nodesize} needs {2 * nodesize}. The largest useful nodesize is {max_nodesize}.",
            stacklevel=3,
        )


def _get_split_rules(cause_count: int) -> tuple[str, ...]:
    """Return the valid split rules, the default first."""
    return COMPETING_RISKS_RULES if cause_count > 1 else SINGLE_CAUSE_RULES


def _validate_count_or_fraction(name: str, value: Any) -> float:
    if isinstance(value, float) and 0 < value <= 1:
        return float(value)
    return validate_integer(f"{name}, unless it is a fraction in (0, 1],", value, 1)


def _validate_integer_or_sequence(name: str, value: Any, minimum: int) -> int | tuple[float, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return validate_integer(name, value, minimum)
    items = list(value)
    if len(items) < 2 or not all(isinstance(item, Real) and 0 <= float(item) < math.inf for item in items):
        raise InputError(f"{name} must be an integer, or two or more finite numbers >= 0, not {value!r}.")
    return tuple(map(float, items))
