"""Which components each unit has: as `[components]` declares, and as the work orders suggest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from harness.exceptions import InputError, make_unknown_name_error
from harness.fleet.causes import CENSORED
from harness.fleet.faults import list_units
from harness.fleet.joins.tables import FleetTables
from harness.fleet.joins.timeline import Timeline
from harness.fleet.joins.unit_matching import UNMATCHED, compute_match_key
from harness.fleet.leakage import is_significant_association
from harness.io.cells import normalize_label, read_label_codes

# An attribute with more distinct values is a measurement, and not a type of unit.
MAX_UNIT_TYPE_COUNT = 20


def _find_declarations(tables: FleetTables, timeline: Timeline) -> dict[int, dict[str, list[str]]]:
    """Return the filters of `[components]` by component code, without the components that no work order names."""
    keys = list(map(compute_match_key, timeline.orders.components))
    return {
        keys.index(key): where
        for name, where in tables.config.components.items()
        if (key := compute_match_key(normalize_label(name))) in keys
    }


def validate_component_names(tables: FleetTables, timeline: Timeline) -> None:
    """Raise an `InputError` if `[components]` has a name that no work order has."""
    keys = set(map(compute_match_key, timeline.orders.components))
    for name in tables.config.components:
        # A component's first work order may be later than the as-of date.
        if compute_match_key(normalize_label(name)) not in keys and tables.as_of is None:
            raise make_unknown_name_error("component in [components]", name, timeline.orders.components)


def mark_installed_components(tables: FleetTables, timeline: Timeline) -> np.ndarray:
    """Apply `[components]` to the asset register. A unit whose attribute is unknown has the component.

    Parameters
    ----------
    tables : FleetTables
    timeline : Timeline

    Returns
    -------
    ndarray of bool, of shape (n_units, n_components)
        Whether each unit has each component. Without components, there is one column.

    Raises
    ------
    InputError
        If a column is absent, or a component failed in a unit that is declared not to have it.
    """
    rows, orders = timeline.register_rows, timeline.orders
    is_installed = np.ones((len(rows), len(orders.components) or 1), bool)
    if not (register := tables.find_table("attributes")):
        return is_installed
    table = register.source.table
    for component, where in _find_declarations(tables, timeline).items():
        for column, values in where.items():
            codes, labels = read_label_codes(table, table.resolve_column(column))
            is_match = labels.isin(["", *map(normalize_label, values)])[codes]
            is_installed[rows != UNMATCHED, component] &= is_match[rows[rows != UNMATCHED]]
    failures = orders.rows[orders.rows["cause"] != CENSORED]
    if len(conflicts := failures[~is_installed[failures["unit"], failures["component"]]]):
        component = conflicts["component"].iloc[0]
        units = conflicts["unit"][conflicts["component"] == component].unique()
        raise InputError(
            f'{tables.name}: "{orders.components[component]}" failed in '
            f"{list_units(timeline.units.spellings[units])}, which [components] declares not to have it. "
            "Correct the filter or the tables."
        )
    return is_installed


def describe_absent_components(tables: FleetTables, timeline: Timeline) -> Iterator[str]:
    """Yield a message for each undeclared component that has no work order in any unit of some type.

    Only units with some work order are compared, so that a type which is merely new is no evidence.
    """
    orders = timeline.orders
    has_order = np.zeros((len(timeline.units.names), len(orders.components) or 1), bool)
    has_order[orders.rows["unit"], orders.rows["component"]] = True
    is_compared = has_order.any(axis=1)
    attributes, has_order = timeline.attributes[is_compared], has_order[is_compared]
    attributes = attributes.loc[:, attributes.nunique() <= MAX_UNIT_TYPE_COUNT]
    declarations = _find_declarations(tables, timeline)
    for code, component in enumerate(orders.components):
        for column, values in attributes.items() if code not in declarations else ():
            present_values = values[has_order[:, code]].dropna().unique()
            is_absent = (values.notna() & ~values.isin(present_values)).to_numpy()
            if is_absent.any() and is_significant_association(is_absent, ~has_order[:, code]):
                yield (
                    f'No work order names "{component}" in the {is_absent.sum():,} units whose "{column}" is '
                    f"{_format_values(values[is_absent])}. If they lack that component, add "
                    f'"{component}" = {{ "{column}" = [{_format_values(pd.Series(present_values))}] }} below '
                    f'[components] in the fleet file. If every unit has it, add "{component}" = {{}}.'
                )
                break


def _format_values(values: pd.Series) -> str:
    return ", ".join(f'"{label}"' for label in sorted(map(normalize_label, values.unique().tolist())))
