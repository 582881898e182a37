"""The effective settings of a study's learner, including those that the study file does not mention."""

from collections.abc import Mapping
from typing import Any

from harness.forest.hyperparameters import format_hyperparameters
from harness.studies.study import Study


def collect_default_settings(
    study: Study, learner_defaults: Mapping[str, Any], dataset_metadata: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Return every setting of the default configuration, by data set.

    A setting that the study's space does not list has this value in every configuration.

    Parameters
    ----------
    study : Study
    learner_defaults : mapping of str to object
        The learner's own default for each of its hyperparameters.
    dataset_metadata : mapping of str to mapping
        The manifest's `data` entry: each data set's `features` and, if it has several, its `causes`.

    Returns
    -------
    dict of str to dict
    """
    settings = {}
    for dataset, metadata in dataset_metadata.items():
        default = study.get_default_configuration(
            dataset, metadata["features"], len(metadata.get("causes", [1]))
        )
        settings[dataset] = {
            **learner_defaults,
            **study.learner_schema.describe_settings(default, metadata["features"]),
        }
    return settings


def describe_default_settings(settings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return one sentence for each distinct configuration in the result of `collect_default_settings`."""
    datasets_by_text: dict[str, list[str]] = {}
    for dataset, configuration in settings.items():
        if configuration:
            datasets_by_text.setdefault(format_hyperparameters(configuration), []).append(dataset)
    return [
        f"Default settings{' for ' + ', '.join(datasets) if len(datasets_by_text) > 1 else ''}: {text}."
        for text, datasets in datasets_by_text.items()
    ]
