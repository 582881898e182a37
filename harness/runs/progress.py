"""The interface through which a run reports progress."""


class Progress:
    """A progress listener that ignores every update. Subclass it to receive them."""

    def begin(self, stage: str, total: float, already_done: float) -> None:
        """Start `stage`, of `total` cost, of which `already_done` was stored by an earlier run."""

    def advance(self, amount: float) -> None:
        """Record the completion of a task of cost `amount`."""

    def end(self) -> None:
        """Finish the current stage, if there is one."""

    def report_message(self, message: str) -> None:
        """Report `message` to the user."""
