"""`harness doctor`: the status of dependencies and data sets."""

from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from harness.datasets import cmapss
from harness.datasets.download import get_data_directories, get_source_metadata
from harness.datasets.registry import list_public_datasets
from harness.forest.engines.r_status import RStatus, get_r_status
from harness.forest.hyperparameters import RNG_VERSIONS
from harness.runs.versions import get_installed_versions
from harness.utils.dependencies import PYTHON_VERSION_REMEDY, has_scikit_survival
from harness.utils.parallel import resolve_job_count
from harness.utils.paths import get_cache_directory

# Each extra's modules, and the feature that requires them.
EXTRAS = {
    "cluster": (["distributed"], "--scheduler"),
    "models": (["xgboost", "catboost"], "`benchmark`"),
    "deep": (["torch", "sktime"], "`benchmark`"),
    "tabpfn": (["tabpfn"], "`benchmark`"),
}


def doctor(data_dir: Path | str | None = None) -> pd.DataFrame:
    """Report which dependencies and data sets are available.

    Parameters
    ----------
    data_dir : path, optional
        A directory to search for data sets, before `$HARNESS_DATA` and the cache.

    Returns
    -------
    DataFrame
        One row per component: `item` (its name), `ok` (whether it is available) and `detail` (a version, a path
        or installation instructions).

    Raises
    ------
    HarnessError
        If `data_dir` does not exist.

    Examples
    --------
    >>> import harness
    >>> list(harness.doctor())
    ['item', 'ok', 'detail']
    """
    rows = [(name, True, version) for name, version in get_installed_versions().items()]
    if not has_scikit_survival():
        features = "`compare`, the sksurv learners and four example data sets"
        rows.append(("scikit-survival", False, f"Only {features} need it. {PYTHON_VERSION_REMEDY}"))
    r_status = get_r_status()
    rows += [(name, True, version) for name, version in r_status.versions.items()]
    rows.append(("R engine", not r_status.error_message, _describe_r_engine(r_status)))
    metadata, cache_directory = get_source_metadata("cmapss"), get_data_directories(data_dir)[-1] / "cmapss"
    archive_path = cache_directory / metadata["archive"]
    remedy = f"Downloaded on first use. Offline, save {metadata['addresses'][0]} as {archive_path}."
    for dataset in list_public_datasets("cmapss"):
        path = cmapss.find_subset_file(dataset.name, data_dir)
        rows.append((f"C-MAPSS {dataset.name}", path is not None, str(path or remedy)))
    for extra, (modules, feature) in EXTRAS.items():
        missing_modules = [module for module in modules if find_spec(module) is None]
        remedy = f"Only {feature} needs {' and '.join(missing_modules)}: install the extra '{extra}'."
        if "catboost" in missing_modules:
            remedy += " CatBoost needs Python 3.14."
        rows.append(
            (f"Extra: {extra}", not missing_modules, remedy if missing_modules else ", ".join(modules))
        )
    rows += [("Cache", True, str(get_cache_directory())), ("Cores", True, str(resolve_job_count(None)))]
    return pd.DataFrame(rows, columns=["item", "ok", "detail"])


def _describe_r_engine(status: RStatus) -> str:
    """Describe which seed protocols the installed R can confirm."""
    if status.load_error:
        return f"{status.load_error} Until then the fast engine runs unconfirmed."
    return " ".join(
        status.find_error([rng_version]) or f'Confirms rng_version "{rng_version}".'
        for rng_version in RNG_VERSIONS
    )
