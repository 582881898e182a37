"""The schema of a study file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_serializer, model_validator

from harness.datasets import bundled
from harness.exceptions import InputError, make_unknown_name_error
from harness.io.table import normalize_name
from harness.model_selection.problem import EvaluationConfig, Problem, build_valid_problem
from harness.models.candidate import Candidate
from harness.models.registry import FOREST, REGISTRY
from harness.models.schema import Configuration, HyperparameterSchema
from harness.runs.versions import SoftwareRequirements
from harness.search.space import SearchSpace
from harness.search.values import flatten_dotted_keys, normalize_value, read_settings, read_space
from harness.studies import user_code
from harness.studies.dataset_config import PATH_FIELDS, DatasetConfig, SearchSpaceSettings
from harness.studies.r_options import build_forest_model, is_imputed_by_r, validate_study_r_options
from harness.studies.score_columns import RESERVED_COLUMNS, ScoreColumns
from harness.studies.scoring_settings import ScoringSettings, serialize_spec
from harness.utils.paths import get_resource_path
from harness.utils.seeds import MAX_R_INTEGER, derive_seed
from harness.utils.settings import read_toml

MAX_SCORE_COUNT = 30_000_000


class Study(SearchSpaceSettings):
    """A learner, data sets, a default configuration, a search space and scoring settings."""

    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=80)
    seed: int = Field(default=1, ge=0, le=MAX_R_INTEGER)
    search: Literal["none", "race", "halving", "exhaustive", "sweep"] = "exhaustive"
    scoring: ScoringSettings = ScoringSettings()
    data: dict[str, DatasetConfig] = Field(min_length=1)
    learner: Any = FOREST.name
    r_options: dict[str, Any] = Field(default={})

    @field_validator("r_options")
    @classmethod
    def _normalize_r_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        options = flatten_dotted_keys(options)
        # "none" is a value of R's `bootstrap`, so strings are passed as they are.
        return {
            name: value if isinstance(value, str) else normalize_value(name, value)
            for name, value in options.items()
        }

    @field_validator("data")
    @classmethod
    def _validate_dataset_names(cls, datasets: dict[str, DatasetConfig]) -> dict[str, DatasetConfig]:
        if len(set(map(normalize_name, datasets))) < len(datasets):
            raise InputError("Two data sets' names differ only in letter case or spacing. Rename one.")
        return datasets

    @model_validator(mode="after")
    def _validate_setting_combination(self) -> Self:
        scoring = self.scoring
        dataset_configs = self.data.values()
        if not self.learner_schema.is_tree_ensemble and (
            self.search in ("sweep", "race", "halving") or scoring.out_of_bag
        ):
            raise InputError(
                'search = "sweep", "race" or "halving", and out_of_bag, are only for the forest, but the learner is '
                f'{self.learner_name}. Use search = "exhaustive" without out_of_bag.'
            )
        if self.search == "sweep" and scoring.protocol != "paired":
            raise InputError(
                'search = "sweep" derives many configurations from one forest, so it needs protocol = "paired", '
                f'got "{scoring.protocol}".'
            )
        nestable_search = "sweep" if self.learner_schema.is_tree_ensemble else "exhaustive"
        if scoring.nested and (self.search not in (nestable_search, "none") or scoring.protocol != "paired"):
            raise InputError(
                f'Nested cross-validation repeats the whole search, so it needs search = "{nestable_search}" and '
                f'protocol = "paired", got "{self.search}" and "{scoring.protocol}".'
            )
        has_horizon = scoring.horizon or any(dataset_config.horizon for dataset_config in dataset_configs)
        if scoring.convention == "mlr3" and (has_horizon or scoring.out_of_bag):
            raise InputError('metrics = "mlr3" cannot be combined with horizon or out_of_bag.')
        if scoring.p_max and scoring.convention != "mlr3":
            raise InputError(f'p_max needs metrics = "mlr3", got {scoring.metrics!r}. Otherwise use horizon.')
        for name in (name for section in (scoring, *dataset_configs) for name in section.split_source):
            if scoring.out_of_bag and (name == "test_file" or not scoring.nested):
                raise InputError(f"Out-of-bag scores use no folds, so omit {name}.")
        if self.r_options and not self.learner_schema.has_r_reference:
            raise InputError(f"r_options is only for the forest, but the learner is {self.learner_name}.")
        if self.r_options and self.search == "sweep":
            raise InputError(
                'r_options needs a direct fit of each forest in R, so it excludes search = "sweep".'
            )
        return self

    @model_serializer(mode="wrap")
    def _serialize(self, dump: Callable[[Study], dict[str, Any]]) -> dict[str, Any]:
        stored = dump(self.model_copy(update={"learner": serialize_spec(self.learner)}))
        # The run directory's name hashes this, so the key order and the forest's omission of `learner` are fixed.
        order = ("default", "name", "seed", "search", "scoring", "space", "data", "learner")
        names = order[: -1 if self.learner == FOREST.name else None]
        return {name: stored[name] for name in (*names, *(["r_options"] if self.r_options else []))}

    @classmethod
    def from_mapping(cls, settings: dict[str, Any], source: object = "Options") -> Self:
        """Validate `settings`, including hyperparameters and metrics. Errors are prefixed with `source`."""
        study = super().from_mapping(settings, source)
        try:
            return study._validate_values()
        except InputError as error:
            raise InputError(f"{source}: {error.format_message()}") from None

    @classmethod
    def from_manifest(cls, settings: dict[str, Any], run_directory: Path) -> Self:
        """Restore a study from a manifest's validated `settings`, without running any user code."""

        def restore_values(section: Any) -> dict[str, Any]:
            space = {name: list(normalize_value(name, values)) for name, values in section.space.items()}
            return {
                "default": {name: normalize_value(name, value) for name, value in section.default.items()},
                "space": space,
            }

        return super().from_mapping(settings, run_directory)._update_sections(restore_values)

    def _update_sections(self, compute_update: Callable[[Any], dict[str, Any]]) -> Self:
        """Return a copy with `compute_update(section)` applied to the study and to each of its data sets."""
        data = {
            name: dataset_config.model_copy(update=compute_update(dataset_config))
            for name, dataset_config in self.data.items()
        }
        return self.model_copy(update=compute_update(self) | {"data": data})

    def _validate_values(self) -> Self:
        """Return a copy with its hyperparameter values validated and the learner's defaults filled in."""
        model = self.model
        metrics = self.scoring.resolved_metrics
        study = self
        if model.space and not self.hyperparameter_names and self.search != "none":
            if range_names := [name for name, values in model.space.items() if not isinstance(values, list)]:
                raise InputError(
                    f"A study needs a list of values for {range_names[0]}. Set it under [space]."
                )
            study = self.model_copy(update={"space": dict(model.space)})
        study = study._update_sections(
            lambda section: {
                "default": read_settings(section.default, model),
                "space": read_space(section.space, model),
            }
        )
        names = [*study.hyperparameter_names, *(metric.name for metric in metrics)]
        if not metrics:
            raise InputError("scoring.metrics must name at least one metric, got an empty list.")
        if duplicates := [name for name in names if name in RESERVED_COLUMNS or names.count(name) > 1]:
            raise InputError(f'The scores would have two columns named "{duplicates[0]}".')
        if model.kind != "survival" and (
            curve_metrics := [metric.name for metric in metrics if metric.requires_curves]
        ):
            raise InputError(
                f'This learner gives no survival curve for {curve_metrics[0]}. Use metrics = ["cindex"].'
            )
        default = self.learner_schema.complete_default(
            {name: model.defaults[name] for name in study.hyperparameter_names}, study.default
        )
        return study.model_copy(update={"default": read_settings(default, model)})

    @classmethod
    def from_file(cls, file: str | Path, **settings: Any) -> Self:
        """Read a study file.

        Parameters
        ----------
        file : str or Path
            A TOML file, or the name of a study in configs/.
        **settings
            Values that replace the study's own or its scoring settings. None is ignored.

        Raises
        ------
        InputError
            If the file does not exist or is invalid.
        """
        studies = {path.stem: path for path in sorted(get_resource_path("configs").glob("*.toml"))}
        path = Path(file) if Path(file).is_file() else studies.get(str(file))
        if path is None:
            raise InputError(
                f"{file}: no such file. The studies that come with harness: {', '.join(studies)}."
            )
        return cls.from_toml_settings(read_toml(path), path, **settings)

    @classmethod
    def from_toml_settings(cls, toml_settings: Mapping[str, Any], path: Path, **settings: Any) -> Self:
        """Build a study from the parsed contents of the file `path`, with `settings` as for `from_file`.

        File names are resolved relative to `path`, so that the study runs from any working directory.
        """
        merged = {"name": "study", **toml_settings}
        merged["learner"] = user_code.resolve_reference_path(merged.get("learner", FOREST.name), path.parent)
        if isinstance(scoring := merged.get("scoring"), dict) and isinstance(scoring.get("metrics"), list):
            merged["scoring"] = scoring | {
                "metrics": [
                    user_code.resolve_reference_path(metric, path.parent) for metric in scoring["metrics"]
                ]
            }
        study = cls.from_mapping(_merge_overrides(merged, settings), path)

        def resolve_paths(section: Any) -> dict[str, str]:
            return {
                name: str((path.parent / file).resolve())
                for name in PATH_FIELDS
                if (file := getattr(section, name, None)) and not bundled.is_example(file)
            }

        scoring = study.scoring.model_copy(update=resolve_paths(study.scoring))
        return study._update_sections(resolve_paths).model_copy(update={"scoring": scoring})

    def apply_overrides(self, subsets: list[str] | None = None, **settings: Any) -> Self:
        """Return a copy with only the data sets in `subsets` (default: all), and `settings` as for `from_file`."""
        merged = _merge_overrides(dict(self) | {"scoring": dict(self.scoring)}, settings)
        if subsets:
            names_by_lowercase = {name.lower(): name for name in self.data}
            for subset in subsets:
                if subset.lower() not in names_by_lowercase:
                    raise make_unknown_name_error("subset", subset, self.data)
            selected_names = {names_by_lowercase[subset.lower()] for subset in subsets}
            merged["data"] = {name: data for name, data in merged["data"].items() if name in selected_names}
        return self.from_mapping(merged, "Options")

    @property
    def model(self) -> Candidate:
        """The learner's registry entry or a user-defined Candidate. Reading it runs that Candidate's file."""
        return (
            build_forest_model(self.r_options) if self.r_options else user_code.resolve_learner(self.learner)
        )

    @property
    def input_files(self) -> list[str]:
        """The data, splits and test files."""
        sections = self.scoring, *self.data.values()
        return [
            file for section in sections for name in PATH_FIELDS if (file := getattr(section, name, None))
        ]

    @property
    def registered_model(self) -> Candidate | None:
        """The learner's registry entry, or None for a user-defined learner. This runs no user code."""
        return REGISTRY.get(self.learner.lower()) if isinstance(self.learner, str) else None

    @property
    def learner_schema(self) -> HyperparameterSchema:
        """The rules for the learner's hyperparameters. This runs no user code."""
        return self.registered_model.schema if self.registered_model else HyperparameterSchema()

    @property
    def software(self) -> SoftwareRequirements:
        """The software whose versions the run records."""
        return SoftwareRequirements(r=bool(self.model.r_packages), ranger="ranger" in self.model.r_packages)

    @property
    def learner_name(self) -> str:
        """The learner's name, without any file path."""
        return serialize_spec(self.learner).rpartition(":")[2]

    def list_declared_values(self, name: str, dataset: str | None = None) -> list[Any]:
        """Return a hyperparameter's declared default and space values, for `dataset` or all data sets."""
        sections = [self, *(self.data.values() if dataset is None else [self.data[dataset]])]
        defaults = [section.default[name] for section in sections if name in section.default]
        return defaults + [value for section in sections for value in section.space.get(name, ())]

    @property
    def hyperparameter_names(self) -> list[str]:
        """The hyperparameters that are columns of the score tables."""
        declared_names = dict.fromkeys(
            name for section in (self, *self.data.values()) for name in (*section.default, *section.space)
        )
        return self.learner_schema.list_table_names(list(declared_names))

    @property
    def columns(self) -> ScoreColumns:
        """The schema of the score tables."""
        values = {
            name: self.list_declared_values(name) + self.learner_schema.list_implicit_values(name)
            for name in self.hyperparameter_names
        }
        return ScoreColumns.from_values(values, self.learner_schema.configuration_type)

    def build_problems(self, data_dir: Path | str | None) -> dict[str, Problem]:
        """Load and validate every data set, by name. Public data is looked up in `data_dir`."""
        scoring = self.scoring
        problems = {}
        for name, dataset_config in self.data.items():
            weight_columns = self.learner_schema.list_weight_columns(
                {key: self.list_declared_values(key, name) for key in self.hyperparameter_names}
            )
            data, notes = dataset_config.inherit_splits(scoring).load_dataset(
                data_dir, weight_columns, is_imputed_by_r(self.r_options)
            )
            horizon = dataset_config.horizon or scoring.horizon
            config = EvaluationConfig(
                scoring.folds,
                scoring.stratified,
                scoring.convention,
                scoring.resolved_metrics,
                horizon,
                scoring.out_of_bag,
                p_max=scoring.p_max,
                ntime=(self.default | dataset_config.default).get("ntime") or 0,
            )
            problems[name] = build_valid_problem(name, data, config)._replace(notes=notes)
        return problems

    def get_default_configuration(
        self, dataset: str, feature_count: int, cause_count: int = 1
    ) -> Configuration:
        """Return the default configuration for `dataset`."""
        values = {name: self.list_declared_values(name) for name in self.hyperparameter_names}
        return self.learner_schema.resolve_default(
            self.default | self.data[dataset].default, values, feature_count, cause_count
        )

    def build_space(self, dataset: str, feature_count: int, cause_count: int = 1) -> SearchSpace:
        """Return the search space for `dataset`. Unlisted hyperparameters keep their default values."""
        default = self.get_default_configuration(dataset, feature_count, cause_count)
        default_values = {
            name: [value] for name, value in default._asdict().items() if name in self.hyperparameter_names
        }
        return SearchSpace.from_default(
            default,
            default_values | self.space | self.data[dataset].space,
            feature_count,
            self.learner_schema,
        )

    def validate_problems(self, problems: Mapping[str, Problem]) -> None:
        """Raise InputError if there are too many scores, or a hyperparameter is invalid for a data set."""
        spaces = {name: self.build_space(name, *problem.shape) for name, problem in problems.items()}
        score_count = self.scoring.repeats * sum(space.size for space in spaces.values())
        if score_count > MAX_SCORE_COUNT:
            raise InputError(
                f"The study has {score_count:,} scores to store; the limit is {MAX_SCORE_COUNT:,}. "
                "Reduce the space or the repeats."
            )
        for name, problem in problems.items():
            try:
                for configuration in spaces[name].vary_one_at_a_time(
                    self.get_default_configuration(name, *problem.shape)
                ):
                    self.learner_schema.validate_for_data(configuration, problem.data)
                    if self.r_options:
                        validate_study_r_options(self.r_options, configuration, problem.data)
            except InputError as error:
                raise InputError(f"{name}: {error.format_message()}") from None

    @property
    def shared_fold_seeds(self) -> list[int]:
        """One fold seed per repeat, for the default and, under `paired`, for every configuration."""
        return [
            self.seed,
            *(
                derive_seed(self.seed, "repeat", repeat_index)
                for repeat_index in range(1, self.scoring.repeats)
            ),
        ]

    def get_fold_seeds(self, dataset: str, configuration: Configuration) -> list[int]:
        """Return one fold seed per repeat for `configuration`, according to the protocol."""
        if self.scoring.protocol == "paired":
            return self.shared_fold_seeds
        values = configuration.given.values()
        return [
            derive_seed(self.seed, dataset, *values, repeat_index)
            for repeat_index in range(self.scoring.repeats)
        ]


def _merge_overrides(settings: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    changes = {name: value for name, value in overrides.items() if value is not None}
    if scoring := {name: changes.pop(name) for name in ScoringSettings.model_fields if name in changes}:
        changes["scoring"] = settings.get("scoring", {}) | scoring
    return settings | changes
