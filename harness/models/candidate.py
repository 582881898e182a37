"""A model with its hyperparameter space: an entry of the registry, or a user's own."""

import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from importlib import metadata
from numbers import Real
from typing import Any, Literal

import numpy as np

from harness.exceptions import InputError, make_unknown_name_error
from harness.models.adapters.estimator import EstimatorLearner
from harness.models.cause_specific import CauseSpecificLearner
from harness.models.fingerprint import compute_fingerprint
from harness.models.scaling import ScaledLearner
from harness.models.schema import NO_DEFAULT, HyperparameterSchema
from harness.survival.learner import Learner
from harness.survival.prediction import CurveKind
from harness.utils.paths import DISTRIBUTION_NAME

EXTRAS = ("seed", "seconds", "engine", "curve")


@dataclass(frozen=True)
class Candidate:
    """A model to tune and rank.

    Parameters
    ----------
    name : str
        The name in results, and for `--model` or a study's `learner`.
    kind : {"rul", "survival"}
        Whether it predicts a remaining life or survival curves.
    build : callable
        `build(**settings)` returns a `Learner` or an estimator. A "rul" estimator has scikit-learn's
        `fit(X, y)` and `predict(X)`. A "survival" one has scikit-survival's `fit(X, y)`, `unique_times_` and
        `predict_survival_function(X, return_array=True)`.
    space : mapping, optional
        For each setting, a list of choices, a range `(low, high)`, or `(low, high, "log")` on a log scale. The
        setting `window` is not passed to `build`: it makes X act like an array of shape
        (n_samples, window, n_features).
    start : mapping, optional
        The settings of a search's first step, which are also a study's defaults.
    family : str, default "own"
        The group in which `benchmark` shows it.
    extras : tuple of {"seed", "seconds", "engine", "curve"}, optional
        Further keyword arguments for `build`: the seed, a time limit for fitting, the forest engine, and the
        curve that the scorer needs.
    needs : tuple of str, optional
        The Python modules that must be installed.
    remedy : str, optional
        How to install them.
    elapsed_only : bool, default False
        Whether X is only the time since the entity's first row.
    scaled : bool, default True
        Whether X is scaled to about 0 to 1, by the training rows.
    schema : HyperparameterSchema, optional
        The rules for its hyperparameters. By default they are read from the signature of `build`.
    r_packages : tuple of str, optional
        The R packages whose versions determine its scores.
    load : callable, optional
        `load(arrays)` rebuilds a fitted model from its `to_arrays()`. A registered
        model that has this can be saved by `tune` and used by `predict`.
    tuner : {"grid", "sweep", "blend", "forecaster"}, default "grid"
        The procedure by which `tune` selects its settings.

    Raises
    ------
    HarnessError
        If `kind`, `build`, `extras` or `space` is invalid.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> ridge = Candidate("Ridge", "rul", Ridge, space={"alpha": (0.01, 100.0, "log")})
    >>> ridge.defaults["alpha"]
    1.0
    """

    name: str
    kind: Literal["rul", "survival"]
    build: Callable[..., Any]
    space: Mapping[str, Any] = field(default_factory=dict)
    start: Mapping[str, Any] = field(default_factory=dict)
    family: str = "own"
    extras: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    remedy: str = ""
    elapsed_only: bool = False
    scaled: bool = True
    _: KW_ONLY
    schema: HyperparameterSchema = field(default_factory=HyperparameterSchema, compare=False, repr=False)
    r_packages: tuple[str, ...] = ()
    load: Callable[..., Any] | None = None
    tuner: Literal["grid", "sweep", "blend", "forecaster"] = "grid"

    def __post_init__(self) -> None:
        if self.kind not in ("rul", "survival"):
            raise make_unknown_name_error(f"kind of {self.name}", self.kind, ["rul", "survival"])
        if not callable(self.build):
            raise InputError(f"{self.name}: `build` must make an estimator. Pass the class, not an instance.")
        if unknown := set(self.extras) - set(EXTRAS):
            raise make_unknown_name_error(f"extra of {self.name}", min(unknown), EXTRAS)
        for name, values in self.space.items():
            if not (values if isinstance(values, list) else _is_range(values)):
                raise InputError(
                    f"{self.name}: {name} needs a list of choices, (low, high), or (low, high, 'log') above 0, "
                    f"not {values!r}."
                )

    @property
    def fingerprint(self) -> str:
        """A hash of all that determines its fit, given the settings. That includes harness's version."""
        definition = self.kind, self.build, self.extras, self.elapsed_only, self.scaled
        return compute_fingerprint((definition, metadata.version(DISTRIBUTION_NAME)))

    @property
    def unavailable_reason(self) -> str | None:
        """Why it cannot run on this machine and how to install it, or None if it can."""
        absent = [module for module in self.needs if importlib.util.find_spec(module) is None]
        return f"{' and '.join(absent)} not installed. {self.remedy}" if absent else None

    @property
    def defaults(self) -> dict[str, Any]:
        """Every hyperparameter's default: from `start`, or else from the schema."""
        from_schema = {
            name: value
            for name, value in self.schema.get_defaults(self.build).items()
            if name not in self.extras
        }
        return dict.fromkeys(self.space, NO_DEFAULT) | from_schema | dict(self.start)

    def validate_setting(self, name: str, value: Any) -> Any:
        """Return a hyperparameter's value in its canonical type.

        Parameters
        ----------
        name : str
            The hyperparameter.
        value : object
            Its value, as the user wrote it.

        Raises
        ------
        HarnessError
            If the model has no such hyperparameter, or the value is invalid.
        """
        if name not in (defaults := self.defaults):
            raise make_unknown_name_error("hyperparameter", name, defaults)
        return self.schema.validate_value(name, value)

    def build_learner(
        self,
        settings: Mapping[str, Any],
        seed: int,
        *,
        seconds: float = np.inf,
        engine: str = "fast",
        curve: CurveKind = CurveKind.SURVIVAL,
        robust_scaling: bool = True,
    ) -> Learner:
        """Build the learner, with scaling and cause-specific fits where it needs them.

        Parameters
        ----------
        settings : mapping
            Hyperparameter values, which override `start`.
        seed, seconds, engine, curve
            Passed to `build` if `extras` names them.
        robust_scaling : bool, default True
            Whether scaling ignores and clips outliers.

        Returns
        -------
        Learner
        """
        arguments = {**self.start, **settings}
        extras = {"seed": seed, "seconds": seconds, "engine": engine, "curve": curve}
        window = arguments.pop("window", None)
        learner = self.build(**arguments | {name: extras[name] for name in self.extras})
        if not isinstance(learner, Learner):
            learner = EstimatorLearner(learner, self.kind, window, self.elapsed_only)
        if self.scaled:
            learner = ScaledLearner(learner, robust_scaling)
        return learner if learner.tags.competing_risks else CauseSpecificLearner(learner)


def _is_range(values: object) -> bool:
    match values:
        case (Real() as low, Real() as high):
            return low <= high
        case (Real() as low, Real() as high, "log"):
            return low <= high and float(low) > 0
    return False
