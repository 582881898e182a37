"""A trained model with its encoding and its table's schema, as `tune` saves it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, TypeAdapter

from harness.exceptions import InputError
from harness.features.encoding import FeatureEncoder
from harness.features.training_schema import TrainingSchema
from harness.fleet.schema import TableSchema
from harness.forest.archive import read_archive, read_encoding, read_training_data, read_trees, write_archive
from harness.forest.trees import Trees
from harness.models.blend import FittedBlend
from harness.models.candidate import Candidate
from harness.models.deployable import DeployableModel
from harness.models.forest import FittedForest, load_forest
from harness.models.migrations import migrate_model
from harness.models.pipeline import FittedPipeline
from harness.models.registry import get_model
from harness.models.schema import Configuration
from harness.models.training_record import TrainingRecord
from harness.survival.dataset import Causes
from harness.utils.stored_arrays import Arrays

MODEL_FILE = "model.npz"
ID_LENGTH = 12


@dataclass(frozen=True)
class Model:
    """A trained model, with all that `predict` needs to read a new table.

    Attributes
    ----------
    fitted : DeployableModel
        The forest, the forecaster or another registered model.
    encoding : FeatureEncoder
        How the feature columns become numbers.
    template : TrainingSchema
        The training table's layout and column options.
    hyperparameters : Hyperparameters, mapping or None
        Those that `tune` selected. None for a forecaster, and for a model without features.
    seed : int
        The seed of the final fit.
    lives : int
        The number of lives in training.
    earliest_time, longest_time : float
        The range of times that training covered.
    from_first_reading : bool
        Whether time 0 is a unit's first reading, whatever its age there.
    causes : Causes
        The names of the causes of failure, and the codes of those of interest.
    ranks_by_risk : bool
        Whether `risk` ranks new units, and a forecaster's units whose probabilities round to the same percent. It
        does in models that were saved before format 4.
    name : str
        The model's name in the registry.
    horizons : tuple of float
        Those that `tune` was given, which are the default of `predict`.
    record : TrainingRecord or None
        Where the training data ended. None in models that were saved before format 4.
    """

    fitted: DeployableModel
    encoding: FeatureEncoder
    template: TrainingSchema
    hyperparameters: Configuration | None
    seed: int
    lives: int
    earliest_time: float
    longest_time: float
    from_first_reading: bool = False
    causes: Causes = field(default_factory=Causes)
    ranks_by_risk: bool = False
    name: str = "forest"
    horizons: tuple[float, ...] = ()
    record: TrainingRecord | None = field(default=None, repr=False, compare=False)

    @cached_property
    def id(self) -> str:
        """The first 12 hexadecimal digits of the SHA-256 of the model's file."""
        return _compute_id(self.to_bytes())

    @property
    def trees(self) -> Trees:
        """The trees of a forest, or of a blend's forest. Any other model raises HarnessError."""
        if (trees := getattr(self.fitted, "trees", None)) is None:
            raise InputError(f"The model {self.name} has no trees.")
        return trees

    @property
    def time_column(self) -> str | None:
        """The training table's column of times."""
        return self.template.columns.time

    @property
    def name_columns(self) -> tuple[str, ...]:
        """The columns that identify a unit, which `predict` copies to its rows."""
        return self.template.name_columns

    @property
    def log_unit(self) -> str | None:
        """The column of units if the training table was a log, and otherwise None."""
        return self.template.columns.unit if self.template.layout == "log" else None

    @property
    def landmark(self) -> float | None:
        """The time of the reading from which it forecasts, if it was trained with one."""
        return self.template.columns.landmark

    def to_bytes(self) -> bytes:
        """Return the content of model.npz."""
        description = {
            "kind": self.fitted.kind,
            "model": self.name,
            "template": self.template.to_dict(),
            "hyperparameters": None if self.hyperparameters is None else self.hyperparameters.given,
            "seed": self.seed,
            "lives": self.lives,
            "earliest_time": self.earliest_time,
            "longest_time": self.longest_time,
            "from_first_reading": self.from_first_reading,
            "causes": self.causes,
            "ranks_by_risk": self.ranks_by_risk,
            "horizons": self.horizons,
        }
        record_arrays = self.record.to_arrays() if self.record else {}
        return write_archive(description, self.encoding, self.fitted.to_arrays() | record_arrays)


def _compute_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:ID_LENGTH]


def load_model(run: Path | str) -> Model:
    """Load a saved model of this or any earlier release.

    Parameters
    ----------
    run : Path or str
        The directory that `tune` wrote, its model.npz, or a file that `SurvivalForest.save` wrote.

    Returns
    -------
    Model
        `predict` takes it in place of a directory.

    Raises
    ------
    HarnessError
        If there is no model there, or it is damaged or of a later format.

    Examples
    --------
    >>> model = harness.load_model("runs/fleet")  # doctest: +SKIP
    >>> harness.predict(model, "running.csv", horizons=[500])  # doctest: +SKIP
    """
    path = Path(run, MODEL_FILE) if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise InputError(f"There is no model at {path}. Name the directory that `harness tune` saved.")
    model = read_archive(path, _build_model)
    # A file of an earlier format would be serialized differently now, and its ID must not change.
    vars(model)["id"] = _compute_id(path.read_bytes())
    return model


def _build_model(description: dict[str, Any], arrays: Arrays) -> Model:
    description, arrays = migrate_model(description, arrays)
    encoding = read_encoding(description, arrays)
    if "estimator" in description:
        return _build_from_estimator(description, arrays, encoding)
    causes = TypeAdapter(Causes).validate_python(description["causes"])
    if not set() < set(causes.target_codes) <= set(range(1, len(causes.names) + 1)):
        raise ValueError(f"the causes of interest must be codes from 1 to {len(causes.names)}")
    entry, settings = get_model(description["model"]), description["hyperparameters"]
    if settings is not None:
        settings = entry.schema.configuration_type(
            **{name: entry.schema.validate_value(name, value) for name, value in settings.items()}
        )
    return Model(
        _LOADERS[description["kind"]](entry, arrays, encoding, len(causes.names)),
        encoding,
        TrainingSchema.from_dict(description["template"]),
        settings,
        seed=description["seed"],
        lives=description["lives"],
        earliest_time=description["earliest_time"],
        longest_time=description["longest_time"],
        from_first_reading=description["from_first_reading"],
        causes=causes,
        ranks_by_risk=description["ranks_by_risk"],
        name=entry.name,
        horizons=TypeAdapter(tuple[PositiveFloat, ...]).validate_python(description.get("horizons", ())),
        record=TrainingRecord.from_arrays(arrays),
    )


def _build_from_estimator(description: dict[str, Any], arrays: Arrays, encoding: FeatureEncoder) -> Model:
    trees = read_trees(arrays, encoding)
    data = read_training_data(arrays, trees, encoding)
    return Model(
        FittedForest(trees),
        encoding,
        TrainingSchema("lives", TableSchema(), ()),
        None,
        seed=description["seed"],
        lives=len(data),
        earliest_time=0.0,
        longest_time=float(data.time.max()),
        causes=data.causes,
        ranks_by_risk=description.get("ranks_by_risk", False),
    )


def _load_forest(_: Candidate, arrays: Arrays, encoding: FeatureEncoder, cause_count: int) -> DeployableModel:
    return load_forest(arrays, encoding, cause_count)


def _load_blend(_: Candidate, arrays: Arrays, encoding: FeatureEncoder, cause_count: int) -> DeployableModel:
    return FittedBlend.from_arrays(arrays, encoding, cause_count)


def _load_forecaster(
    _: Candidate, arrays: Arrays, encoding: FeatureEncoder, cause_count: int
) -> DeployableModel:
    from harness.models.forecasting.model import Forecaster  # many modules, which no other model needs

    return Forecaster.from_arrays(arrays, len(encoding.names), cause_count)


def _load_pipeline(
    entry: Candidate, arrays: Arrays, encoding: FeatureEncoder, cause_count: int
) -> DeployableModel:
    assert entry.load
    return FittedPipeline.from_arrays(arrays, entry.load, len(encoding.names), cause_count)


# By `DeployableModel.kind`. Any model that is added to the registry is saved as a pipeline.
_LOADERS: dict[str, Callable[[Candidate, Arrays, FeatureEncoder, int], DeployableModel]] = {
    "forest": _load_forest,
    "blend": _load_blend,
    "forecaster": _load_forecaster,
    "pipeline": _load_pipeline,
}
