"""User-facing errors and warnings. Any other exception that escapes is a bug."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import override

# Quoted text is the user's own, or a shell command, so it is matched first and never translated.
_QUOTED_TEXT_OR_FLAG = re.compile(
    r"""
      (?<!\w) (?P<quote>["'`]) .*? (?P=quote) (?!\w)
    | (?<![^\s(]) --(?P<name>[a-z]+(?:-[a-z]+)*) (?![\w/-]|\.\w)
      (?: [ ](?P<literal>".*?"(?!\w)|[A-Z]{3,}\b)
        | (?:(?<=-layout)|(?<=-engine)|(?<=-search)|(?<=-model))
          [ ](?!(?:and|applies|is|must|needs|or|to)\b) (?P<choice>\w[\w-]*)
      )?
    """,
    re.VERBOSE,
)
# The Python parameters whose names do not follow from their flags.
_PARAMETERS_BY_FLAG = {"subset": "subsets", "hyperparameter": "hyperparameters"}


class HarnessError(Exception):
    """Base class of the errors that a user can fix. The command line prints the message and exits with status 2.

    It takes the message as its argument, like `Exception`. Its subclasses are `InputError`, which is also a
    `ValueError`, and `SetupError` and `RError`, which are also `RuntimeError`.

    Examples
    --------
    >>> import harness
    >>> try:
    ...     harness.load_model("missing.npz")
    ... except harness.HarnessError as error:
    ...     message = str(error)
    """

    def format_message(self, command: Sequence[str] = ()) -> str:
        """Format the message for a command-line user.

        Parameters
        ----------
        command : sequence of str
            The command's arguments, from which a subclass may build a corrected command.
        """
        return str(self)


class _FlagTranslatingError(HarnessError):
    """An error whose message is written with command-line flags, and with the user's own text in quotation marks.

    `format_message` returns it as written, and is the form to embed in another error. `str` names Python
    arguments instead.
    """

    @override
    def format_message(self, command: Sequence[str] = ()) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return translate_flags(self.format_message())


class InputError(_FlagTranslatingError, ValueError):
    """The data, settings or arguments are invalid."""


class SetupError(_FlagTranslatingError, RuntimeError):
    """A dependency or system resource is missing or has failed."""


class RError(HarnessError, RuntimeError):
    """R signalled an error."""


class RWarning(UserWarning):
    """R signalled a warning."""


def translate_flags(message: str) -> str:
    """Replace the flags outside quotation marks by Python arguments: `--layout log` becomes `layout="log"`."""

    def translate_match(match: re.Match[str]) -> str:
        if not (name := match["name"]):
            return match[0]
        value = f'"{match["choice"]}"' if match["choice"] else match["literal"] or ""
        return f"{_PARAMETERS_BY_FLAG.get(name, name.replace('-', '_'))}={value}"

    return _QUOTED_TEXT_OR_FLAG.sub(translate_match, message)


def join_names(names: Iterable[str]) -> str:
    """Join the user's `names` for a message, quoting any that could be mistaken for a flag."""
    return ", ".join(f'"{name}"' if "--" in name else name for name in names)


def make_unknown_name_error(kind: str, unknown_value: object, valid_names: Iterable[str]) -> InputError:
    """Build the error for an `unknown_value` of some `kind`, listing `valid_names` and the closest match."""
    names = list(valid_names)
    by_lower_case = {name.lower(): name for name in names}
    close_matches = get_close_matches(str(unknown_value).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[close_matches[0]]!r}?" if close_matches else ""
    choices = join_names(names[:20]) + (", ..." if len(names) > 20 else "")
    return InputError(f"Unknown {kind} {unknown_value!r}.{hint} Choose from: {choices}.")
