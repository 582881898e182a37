"""The libraries that pyproject.toml installs only on some versions of Python."""

from importlib.util import find_spec

from harness.exceptions import SetupError

PYTHON_VERSION_REMEDY = (
    "It has no build for Python 3.15 or later: install harness on Python 3.14, or use ./run."
)


def has_scikit_survival() -> bool:
    """Return whether scikit-survival is installed."""
    return find_spec("sksurv") is not None


def require_scikit_survival(feature: str) -> None:
    """Check that scikit-survival is installed.

    Parameters
    ----------
    feature : str
        What needs it, as the subject of the error's first sentence.

    Raises
    ------
    SetupError
        If it is not installed.
    """
    if not has_scikit_survival():
        raise SetupError(f"{feature} needs scikit-survival, which is not installed. {PYTHON_VERSION_REMEDY}")
