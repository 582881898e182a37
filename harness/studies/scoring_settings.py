"""The `[scoring]` table of a study file."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, model_serializer

from harness.metrics.registry import DEFAULT_METRIC_NAMES, Metric
from harness.models.candidate import Candidate
from harness.studies import user_code
from harness.studies.dataset_config import Horizon, SplitSettings

# Other fields are stored only if set, so that adding a field does not change an existing run's settings.
ALWAYS_STORED_FIELDS = ("protocol", "folds", "repeats", "stratified", "nested", "metrics")
# The run directory's name hashes the fields in this order, followed by any others.
STORED_ORDER = (*ALWAYS_STORED_FIELDS, "horizon", "fold_column", "out_of_bag")


def serialize_spec(spec: Any) -> Any:
    """Return a learner or a metric as a manifest stores it. A Python object is reduced to its name."""
    if isinstance(spec, Mapping):
        return {key: serialize_spec(value) for key, value in spec.items()}
    if isinstance(spec, Candidate):
        return spec.name
    return getattr(spec, "__name__", "own") if callable(spec) else spec


class ScoringSettings(SplitSettings):
    """The resampling protocol and the metrics of a study."""

    protocol: Literal["paired", "fresh"] = "paired"
    folds: int = Field(default=5, ge=2, le=100)
    repeats: int = Field(default=1, ge=1, le=1000)
    stratified: bool = True
    nested: int = Field(default=0, ge=0, le=1000)  # repeats of an outer cross-validation around the search
    metrics: str | list[Any] = "horizon"  # a list, or a convention's name, which selects the default metrics
    horizon: Horizon = None
    out_of_bag: bool = False
    p_max: float | None = Field(default=None, gt=0, le=1)  # as in mlr3proba

    @model_serializer
    def _serialize(self) -> dict[str, Any]:
        values = dict.fromkeys(STORED_ORDER) | dict(self)
        stored = {name: value for name, value in values.items() if value or name in ALWAYS_STORED_FIELDS}
        if isinstance(self.metrics, list):
            stored["metrics"] = list(map(serialize_spec, self.metrics))
        return stored

    @property
    def convention(self) -> str:
        """The scoring convention: "mlr3" or "horizon"."""
        return "mlr3" if self.metrics == "mlr3" else "horizon"

    @property
    def metric_list(self) -> list[Any]:
        """The metrics as declared: built-in names, or mappings that describe custom metrics."""
        if isinstance(self.metrics, list):
            return self.metrics
        return list(DEFAULT_METRIC_NAMES) if self.metrics == self.convention else [self.metrics]

    @property
    def resolved_metrics(self) -> list[Metric]:
        """The metrics as `Metric` objects. Resolving a custom metric runs its file."""
        return list(map(user_code.resolve_metric, self.metric_list))
