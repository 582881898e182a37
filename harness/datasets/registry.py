"""The names of the public data sets, and the loader of each."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from harness.datasets import cmapss, public
from harness.exceptions import make_unknown_name_error
from harness.fleet.fleet import Fleet

Collection = Literal["cmapss", "unifpe"]


class PublicDataset(NamedTuple):
    """A data set that is downloaded on first use.

    Attributes
    ----------
    name : str
        The canonical spelling, which is also the name of its fleet.
    collection : {"cmapss", "unifpe"}
        Whether it is a subset of NASA's C-MAPSS or a data set of the UniFPE study.
    load : callable
        `load(data_dir)` returns its `Fleet`.
    """

    name: str
    collection: Collection
    load: Callable[[Path | str | None], Fleet]


def _load_cmapss_fleet(subset: str, data_dir: Path | str | None) -> Fleet:
    return cmapss.convert_to_fleet(cmapss.load_training_log(subset, data_dir), subset)


PUBLIC_DATASETS = (
    *(PublicDataset(subset, "cmapss", partial(_load_cmapss_fleet, subset)) for subset in cmapss.SUBSETS),
    PublicDataset("HNEI", "unifpe", public.load_hnei),
    PublicDataset("Azure", "unifpe", public.load_azure),
    PublicDataset("SCANIA", "unifpe", public.load_scania),
)


def list_public_datasets(collection: Collection | None = None) -> list[PublicDataset]:
    """Return the public data sets of `collection`, or all of them if it is None."""
    return [dataset for dataset in PUBLIC_DATASETS if collection in (None, dataset.collection)]


def find_public_dataset(source: object, collection: Collection | None = None) -> PublicDataset | None:
    """Return the public data set that `source` names, or None.

    Parameters
    ----------
    source : object
        Any data source. Only a string can be a name, and its case is ignored. A `Path` is always a file.
    collection : {"cmapss", "unifpe"}, optional
        The collection to search. By default all are searched.
    """
    if not isinstance(source, str):
        return None
    datasets = list_public_datasets(collection)
    return next((dataset for dataset in datasets if dataset.name.lower() == source.lower()), None)


def get_public_dataset(name: str, collection: Collection | None = None) -> PublicDataset:
    """Return the public data set called `name`, as `find_public_dataset` does.

    Raises
    ------
    InputError
        If `collection` has no such data set. The message lists the valid names.
    """
    if dataset := find_public_dataset(name, collection):
        return dataset
    raise make_unknown_name_error(
        "data set", name, [dataset.name for dataset in list_public_datasets(collection)]
    )
