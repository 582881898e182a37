"""The public API is documented in numpydoc. Ruff checks the style, but not that every parameter is listed."""

import inspect
import re
import typing

import pytest

import harness

PUBLIC_OBJECTS = {name: getattr(harness, name) for name in harness.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)}


def is_defined_in_harness(value):
    return getattr(value, "__module__", "").startswith("harness.")


def iterate_documented_objects():
    """Yield each public function and class, each result class, and each public method of a public class."""
    for name, value in PUBLIC_OBJECTS.items():
        if name in FUNCTIONS:
            annotation = inspect.signature(value).return_annotation
            related = [item for item in typing.get_args(annotation) or [annotation] if inspect.isclass(item)]
        else:
            related = [
                method for key, method in inspect.getmembers(value, inspect.isroutine) if key[0] != "_"
            ]
        if value is not harness.HarnessError:
            yield value
        yield from filter(is_defined_in_harness, related)


def find_undocumented_parameters(value):
    entries = re.findall(r"^\*{0,2}(\w+(?:, \w+)*)(?: :|$)", inspect.getdoc(value) or "", re.MULTILINE)
    documented = {name for entry in entries for name in entry.split(", ")}
    return set(inspect.signature(value).parameters) - documented - {"self"}


def test_undocumented_parameter_is_detected():
    def scale(values, factor):
        """Multiply `values` by `factor`.

        Parameters
        ----------
        values : ndarray
        """

    assert find_undocumented_parameters(scale) == {"factor"}


def test_every_public_parameter_and_result_field_is_documented():
    undocumented = {
        value.__qualname__: find_undocumented_parameters(value) for value in iterate_documented_objects()
    }
    assert {name: missing for name, missing in undocumented.items() if missing} == {}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_public_function_documents_its_result_and_an_example(name):
    sections = re.findall(r"^(\w+)\n-+$", inspect.getdoc(FUNCTIONS[name]), re.MULTILINE)
    assert {"Returns", "Examples"} <= set(sections)
