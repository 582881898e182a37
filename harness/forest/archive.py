"""The file format of saved models: plain arrays and JSON in one NumPy archive. Loading one runs no code.

The keys here are stored, and must not follow renames in the code. docs/formats.md describes each.
"""

import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from harness.exceptions import InputError
from harness.features.conditions import RegimeNormalizer
from harness.features.encoding import ColumnEncoder, FeatureEncoder
from harness.fleet.causes import find_cause_codes
from harness.forest.nodes import Nodes
from harness.forest.timeline import Timeline
from harness.forest.trees import Trees
from harness.forest.validation import is_valid_forest
from harness.survival.dataset import SurvivalDataset
from harness.utils.archive_keys import add_prefix, name_fields, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array

FORMAT = 4
# The stored key of each field, in the order of the fields.
ENCODER_KEYS = ("column", "fill", "levels", "seen", "span", "coded", "ordered", "verbatim")
NODE_KEYS = ("feature", "cut", "level_set", "to_right", "size", "words")
TIMELINE_KEYS = ("step", "cause", "causes", "times", "grid")


def write_archive(description: dict[str, Any], encoding: FeatureEncoder, arrays: Arrays) -> bytes:
    """Return the content of an archive that holds the JSON `description`, the encoding and the arrays."""
    stored: dict[str, Any] = dict(arrays)
    if encoding.normalizer:
        stored |= add_prefix("conditions", encoding.normalizer.to_arrays())
    text = json.dumps(
        description | {"format": FORMAT, "array_count": len(stored)} | describe_encoding(encoding)
    )
    content = io.BytesIO()
    np.savez(content, description=np.frombuffer(text.encode(), np.uint8), **stored)
    return content.getvalue()


def read_archive[Loaded](path: Path, build: Callable[[dict[str, Any], Arrays], Loaded]) -> Loaded:
    """Read an archive, and return what `build(description, arrays)` makes of it.

    Raises
    ------
    InputError
        If the archive has a later format, or if reading or building fails, which means that it is damaged.
    """
    content = path.read_bytes()
    try:
        # NumPy reads only as far as an array's header says, and so may never reach the checksum.
        if zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise ValueError("wrong checksum")
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        description = json.loads(arrays.pop("description").tobytes())
        if description["format"] > FORMAT:
            raise InputError(
                f"{path} has format {description['format']} and this harness reads up to {FORMAT}. Upgrade it."
            )
        # No checksum covers the zip directory, in which one wrong length hides the following entries.
        if description.get("array_count", len(arrays)) != len(arrays):
            raise ValueError("an array is missing")
        return build(description, arrays)
    except InputError:
        raise
    except Exception:  # what a damaged archive raises depends on the byte that was hit
        raise InputError(
            f"{path} is damaged, or is not a model. Train the model again to rebuild it."
        ) from None


def describe_encoding(encoding: FeatureEncoder) -> dict[str, Any]:
    """Return the part of the description that holds the column encoders."""
    return {
        "encoding": [name_fields(encoder, ENCODER_KEYS) for encoder in encoding.column_encoders],
        "factors": encoding.factors,
    }


def read_encoding(description: dict[str, Any], arrays: Arrays) -> FeatureEncoder:
    """Rebuild the encoding that `write_archive` stored."""
    fields = [[encoder[key] for key in ENCODER_KEYS] for encoder in description["encoding"]]
    conditions = select_prefix("conditions", arrays)
    return FeatureEncoder(
        TypeAdapter(tuple[ColumnEncoder, ...]).validate_python(fields),
        RegimeNormalizer.from_arrays(conditions) if conditions else None,
        description["factors"],
    )


def serialize_trees(trees: Trees) -> dict[str, Any]:
    """Return the arrays that store a forest's trees."""
    return (
        name_fields(trees.nodes, NODE_KEYS)
        | {"members": trees.members}
        | name_fields(trees.timeline, TIMELINE_KEYS)
    )


def read_trees(arrays: Arrays, encoding: FeatureEncoder) -> Trees:
    """Rebuild the trees, and raise ValueError unless the kernels can safely traverse them."""
    timeline = Timeline._make(int(arrays[key]) if key == "causes" else arrays[key] for key in TIMELINE_KEYS)
    level_counts = np.array(encoding.levels or [0] * len(encoding.names), np.int32)
    trees = Trees(Nodes._make(arrays[key] for key in NODE_KEYS), arrays["members"], timeline, level_counts)
    if not is_valid_forest(trees):
        raise ValueError("the nodes, members and event times are inconsistent")
    return trees


def read_training_data(arrays: Arrays, trees: Trees, encoding: FeatureEncoder) -> SurvivalDataset:
    """Rebuild the samples that a saved `SurvivalForest` was fitted on."""
    training, row_count = select_prefix("training", arrays), len(trees.timeline.time_index)
    time = get_validated_array(training, "time", row_count).astype(np.float64)
    status = get_validated_array(training, "status", row_count).astype(np.int64)
    features = np.ascontiguousarray(training["features"], np.float64).reshape(
        row_count, len(trees.level_counts)
    )
    data = SurvivalDataset.from_status(
        features, time, status, find_cause_codes(status), levels=encoding.levels
    )
    if len(data.causes.names) != trees.timeline.cause_count:
        raise ValueError(f"training.status must have causes={trees.timeline.cause_count} causes")
    return data
