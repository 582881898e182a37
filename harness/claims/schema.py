"""The schema of a claims file."""

import posixpath
import re
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness.exceptions import InputError
from harness.utils.seeds import MAX_R_INTEGER
from harness.utils.settings import Settings, read_toml

# By quantity, the column of `StudyResult.corrected` that holds it.
NESTED_COLUMNS = {"nested_gain": "estimate", "nested_score": "tuned", "nested_default": "default"}
CLAIM_QUANTITIES = ("default", "best", "gain", *NESTED_COLUMNS)
SEED_TOLERANCE = "seeds"
IMPORTANCE_METRIC = "importance"
DEFAULT_SEED_COUNT = 100
DEFAULT_TIMEOUT_SECONDS = 600
SCRIPT_SUFFIXES = (".r", ".py")
# The keys that only one kind of claim takes. It requires the first two.
STUDY_KEYS = ("study", "metric", "options", "of", "fold_seed", "feature", "importance")
SCRIPT_KEYS = ("script", "expression", "timeout", "directory", "working_directory")


class StudyOverrides(Settings):
    """The study settings that options of `grid` overrode."""

    seed: int | None = None
    search: str | None = None
    repeats: int | None = None
    nested: int | None = None


class ImportanceSettings(Settings):
    """How an importance is computed. The defaults are those of `SurvivalForest`."""

    method: Literal["permute", "anti", "random"] = "permute"
    block_size: int = Field(default=10, ge=1)
    use_uno: bool = False
    cause: str | None = None  # required with competing causes


class Claim(Settings):
    """A published value, and the study or script that reproduces it."""

    name: str = Field(min_length=1)
    study: str | None = None
    options: StudyOverrides = StudyOverrides()
    dataset: str | None = None  # None: the study's only one
    metric: str | None = None
    of: Any = "default"
    fold_seed: int | None = Field(default=None, ge=0, le=MAX_R_INTEGER)
    feature: str | None = None  # with metric = "importance"
    importance: ImportanceSettings = ImportanceSettings()
    script: str | None = None
    expression: str | None = None
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)  # seconds
    directory: str | None = None  # what is copied. None: the script's directory
    working_directory: str | None = None  # None: the script's directory
    published: str
    tolerance: Any = None
    seeds: int | None = Field(default=None, ge=20, le=10_000)
    group: str | None = None  # the row of the summary table that counts it

    @field_validator("published", mode="before")
    @classmethod
    def _validate_published(cls, value: Any) -> Any:
        if not isinstance(value, str) or not re.fullmatch(
            r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", value.strip()
        ):
            raise InputError(
                f'Write `published` as text, such as "0.710", to preserve its precision; got {value!r}.'
            )
        return value.strip()

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if (self.study is None) == (self.script is None):
            raise InputError(f'Claim "{self.name}" must have either `study` or `script`.')
        own_keys, other_keys = (STUDY_KEYS, SCRIPT_KEYS) if self.script is None else (SCRIPT_KEYS, STUDY_KEYS)
        for key in own_keys[:2]:
            if not (getattr(self, key) or "").strip():
                raise InputError(f'Claim "{self.name}" about a {own_keys[0]} requires `{key}`.')
        for key in other_keys:
            if key in self.model_fields_set:
                raise self.make_error(f"`{key}` is for a {other_keys[0]}, not a {own_keys[0]}.")
        if self.script and not self.script.lower().endswith(SCRIPT_SUFFIXES):
            raise InputError(f"`script` must end in .R or .py, got {self.script!r}.")
        return self

    @model_validator(mode="after")
    def _validate_importance(self) -> Self:
        if self.feature is None and "importance" in self.model_fields_set:
            raise self.make_error("`importance` requires `feature`.")
        if self.feature is not None and self.metric != IMPORTANCE_METRIC:
            raise InputError(f'`feature` requires metric = "{IMPORTANCE_METRIC}", got {self.metric!r}.')
        if self.feature is not None and self.requires_search:
            raise InputError(
                f'For an importance, `of` must be "default" or a table of hyperparameters, got {self.of!r}.'
            )
        return self

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if not isinstance(self.of, dict) and self.of not in CLAIM_QUANTITIES:
            raise InputError(
                f"`of` is {', '.join(CLAIM_QUANTITIES)} or a table of hyperparameters, not {self.of!r}."
            )
        is_distance = type(self.tolerance) in (int, float) and 0 <= self.tolerance < float("inf")
        if not is_distance and self.tolerance not in (None, SEED_TOLERANCE):
            raise InputError(
                f'`tolerance` must be a number >= 0 or "{SEED_TOLERANCE}", got {self.tolerance!r}.'
            )
        if self.seeds and self.tolerance != SEED_TOLERANCE:
            raise InputError(f'`seeds` requires tolerance = "{SEED_TOLERANCE}", got {self.tolerance!r}.')
        if self.fold_seed is not None and (self.requires_search or self.tolerance == SEED_TOLERANCE):
            raise InputError(
                f"`fold_seed` = {self.fold_seed} identifies the folds of a single fit, so it cannot be "
                f'combined with a search or with tolerance = "{SEED_TOLERANCE}".'
            )
        return self

    def make_error(self, reason: str) -> InputError:
        """Build an error that names this claim and gives `reason`."""
        return InputError(f'Claim "{self.name}": {reason}')

    @property
    def source(self) -> str:
        """The study or script, as the key of its recording."""
        return posixpath.normpath(self.script) if self.script else str(self.study)

    @property
    def seed_count(self) -> int:
        """The number of other seeds with which the value is computed."""
        return (self.seeds or DEFAULT_SEED_COUNT) if self.tolerance == SEED_TOLERANCE else 0

    @property
    def requires_search(self) -> bool:
        """Whether computing the value requires the study's search."""
        return self.of in CLAIM_QUANTITIES[1:]

    @property
    def tolerance_kind(self) -> str:
        """The category in the `check` column of the result."""
        if self.group or self.script:
            return self.group or "script"
        return "configuration" if isinstance(self.of, dict) else self.of

    @property
    def rounding_tolerance(self) -> float:
        """Half a unit in the last digit of `published`."""
        return float(Decimal(5).scaleb(int(Decimal(self.published).as_tuple().exponent) - 1))


class Fingerprint(Settings):
    """The inputs and software versions from which a study's or a script's values were computed, as text by name."""

    files: dict[str, str] = Field(default={})  # of a script
    data: dict[str, str] = Field(default={})
    settings: dict[str, str] = Field(default={})
    versions: dict[str, str] = Field(default={})


class ClaimsFile(Settings):
    """The contents of a claims file."""

    claim: list[Claim] = Field(min_length=1)
    recorded: dict[str, Fingerprint] = Field(default={})  # by `Claim.source`

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read and validate the TOML file at `path`."""
        if not path.is_file():
            raise InputError(f"There is no file {path}. `harness check {path} --record RUN` writes one.")
        return cls.from_mapping(read_toml(path), path)
