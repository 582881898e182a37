"""A grid of configurations."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.exceptions import InputError
from harness.models.forest_schema import ForestSchema
from harness.models.schema import Configuration, HyperparameterSchema
from harness.runs.tasks import encode_argument
from harness.utils.seeds import draw_indices

MAX_CONFIGURATIONS = 5_000_000
FOREST_SCHEMA = ForestSchema()


@dataclass(frozen=True)
class SearchSpace:
    """The Cartesian product of each hyperparameter's values, in row-major order.

    Attributes
    ----------
    values : dict of str to tuple
        The values of each hyperparameter.
    schema : HyperparameterSchema
        The rules of the model whose hyperparameters they are.
    """

    values: dict[str, tuple[Any, ...]]
    schema: HyperparameterSchema = field(default=FOREST_SCHEMA, repr=False, compare=False)

    @staticmethod
    def from_default(
        default: Configuration,
        listed: Mapping[str, Sequence[Any]],
        feature_count: int,
        schema: HyperparameterSchema = FOREST_SCHEMA,
    ) -> SearchSpace:
        """Build the space in which whatever is not `listed` has its default, and equivalent values occur once.

        Raises
        ------
        InputError
            If it has over `MAX_CONFIGURATIONS`.
        """
        values = {
            name: listed.get(name, [value])
            for name, value in default._asdict().items()
            if name in listed or name in default.given
        }
        normalized = schema.normalize_values(values, default, feature_count)
        space = SearchSpace(
            {name: tuple(dict.fromkeys(options)) for name, options in normalized.items()}, schema
        )
        if space.size > MAX_CONFIGURATIONS:
            raise InputError(
                f"The space has {space.size:,} configurations; the limit is {MAX_CONFIGURATIONS:,}."
            )
        return space

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of values of each hyperparameter."""
        return tuple(map(len, self.values.values()))

    @property
    def size(self) -> int:
        """The number of configurations."""
        return math.prod(self.shape)

    def __iter__(self) -> Iterator[Configuration]:
        return map(self._build_configuration, itertools.product(*self.values.values()))

    def __getitem__(self, index: int) -> Configuration:
        indices = np.unravel_index(index, self.shape)
        return self._build_configuration(
            options[k] for options, k in zip(self.values.values(), indices, strict=True)
        )

    def fix_values(self, **fixed: Any) -> SearchSpace:
        """Return the space in which those hyperparameters have one value each."""
        return replace(self, values=self.values | {name: (value,) for name, value in fixed.items()})

    def partition_by(self, names: Sequence[str]) -> dict[tuple[Any, ...], SearchSpace]:
        """Return a subspace for each combination of the values of `names`."""
        keys = itertools.product(*(self.values[name] for name in names))
        return {key: self.fix_values(**dict(zip(names, key, strict=True))) for key in keys}

    def sample_configurations(self, count: int, seed: int) -> list[Configuration]:
        """Draw up to `count` configurations without replacement."""
        return [self[index] for index in draw_indices(self.size, count, seed)]

    def locate_default(self, default: Configuration) -> Configuration:
        """Return `default` as this space spells it."""
        return self.schema.locate_default(default, self.values)

    def vary_one_at_a_time(self, center: Configuration) -> list[Configuration]:
        """Return `center`, and every configuration that differs from it in one hyperparameter."""
        neighbors = (center._replace(**{name: value}) for name in self.values for value in self.values[name])
        return list(dict.fromkeys([center, *neighbors]))

    def _build_configuration(self, values: Iterable[Any]) -> Configuration:
        return self.schema.configuration_type(**dict(zip(self.values, values, strict=True)))


@encode_argument.register
def _encode_space(space: SearchSpace) -> list[Any]:
    """Encode as pairs, since the order of the hyperparameters is the order of the results."""
    return list(space.values.items())
