"""The methods of `SurvivalForest` that save it, load it and import it from R."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from harness.exceptions import InputError
from harness.forest import archive
from harness.forest.base import BaseSurvivalForest
from harness.forest.engines.registry import validate_engine
from harness.forest.hyperparameters import Hyperparameters, validate_integer
from harness.forest.migrations import upgrade_estimator_metadata
from harness.utils.archive_keys import add_prefix
from harness.utils.atomic_write import write_atomically
from harness.utils.stored_arrays import Arrays


class SerializationMixin(BaseSurvivalForest):
    """Conversion to and from files."""

    def save(self, path: Path | str) -> None:
        """Write the forest to a NumPy archive, atomically and without pickle.

        `load` and ``harness predict`` read the file without R. It contains the training rows, and every parameter
        except `r_options`.

        Parameters
        ----------
        path : Path or str
            The file to write, conventionally with the suffix .npz.

        Raises
        ------
        OSError
            If the file cannot be written.
        """
        trees, data = self._get_trees(), self.training_
        params = {
            name: np.asarray(value).tolist()
            for name, value in self.get_params().items()
            if name != "r_options"
        }
        metadata = {
            "estimator": params | {"engine": "fast"},
            "seed": self.seed_ or 1,  # `harness predict` samples the rows to explain with it
            "has_seed": self.seed_ is not None,
            "rng_version": self.rng_version_,
            "named": hasattr(self, "feature_names_in_"),
        }
        training = {"features": data.features, "time": data.time, "status": self._get_training_status()}
        arrays = archive.serialize_trees(trees) | add_prefix("training", training)
        write_atomically(Path(path), archive.write_archive(metadata, self.encoding_, arrays))

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Load a forest that `save` wrote. Loading runs no code from the file.

        Parameters
        ----------
        path : Path or str
            The saved archive.

        Returns
        -------
        SurvivalForest
            A fitted estimator with ``engine="fast"``.

        Raises
        ------
        InputError
            If the file is corrupt, has a newer format, or was written by ``harness tune``.
        """

        def build_estimator(metadata: dict[str, Any], arrays: Arrays) -> Any:
            if "estimator" not in metadata:
                raise InputError(f"{path} was written by `harness tune`. Open it with harness.load_model.")
            metadata = upgrade_estimator_metadata(metadata)
            encoding = archive.read_encoding(metadata, arrays)
            trees = archive.read_trees(arrays, encoding)
            data = archive.read_training_data(arrays, trees, encoding)
            estimator = cls(**metadata["estimator"])._set_encoding(encoding, metadata["named"])
            seed = validate_integer("seed", metadata["seed"], 1)
            rng_version = Hyperparameters(rng_version=metadata["rng_version"]).validate().rng_version
            return estimator._set_forest(trees, data, seed if metadata["has_seed"] else None, rng_version)

        return archive.read_archive(Path(path), build_estimator)

    @classmethod
    def from_r(cls, path: Path | str) -> Self:
        """Import a survival forest that randomForestSRC grew. The import requires R; the result does not.

        Parameters
        ----------
        path : Path or str
            The file that R's ``saveRDS`` wrote of an ``rfsrc`` object or of its ``$forest``. R can execute code
            while reading it, so its source must be trusted.

        Returns
        -------
        SurvivalForest
            A fitted estimator with the parameters of R's call, including `seed` and `rng_version`. `seed` is None
            if no known protocol generates the forest's tree seeds.

        Raises
        ------
        InputError
            If the file holds no survival forest with trees and training data, or if R's predictions cannot be
            reproduced.
        SetupError
            If R is unavailable.
        """
        if not Path(path).is_file():
            raise InputError(f"path must be an existing file, got {str(path)!r}.")
        validate_engine("rfsrc")
        from harness.forest.engines.r_import import import_forest

        trees, encoding, data, params = import_forest(Path(path))
        estimator = cls(**params, oob_score=not np.isnan(data.features).any())
        return estimator._set_encoding(encoding, has_feature_names=True)._set_forest(
            trees, data, estimator.seed, estimator.rng_version
        )
