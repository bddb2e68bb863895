"""What went wrong on a worker, in words for a user."""

import logging

from sfdi_dist.errors import SfdiError

RETRIES = 3  # for a task, training worker or replica whose process or node died


class WorkerError(SfdiError):
    """A worker failed, through no fault of its input."""


class UnavailableError(WorkerError):
    """No replica could do the work now. The same request may succeed later."""


class Stopped(BaseException):
    """Mapping was told to stop. Like Ctrl-C this is no failure, so the work that remains stays pending."""


def explain(error: BaseException) -> SfdiError:
    """The error behind one that Ray raised, fit to show to a user. The details of an unexpected one are logged."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, SfdiError):
        return cause
    logging.getLogger(__name__).error("A worker failed", exc_info=error)
    first_line, _, _ = str(cause).strip().partition("\n")
    return WorkerError(f"A worker failed ({type(cause).__name__}: {first_line}). Run the command again to retry.")
