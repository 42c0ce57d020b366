"""Failures that a user can act on. Each message names the cause."""


class PasserbyError(Exception):
    """Base of every failure that the product reports on purpose."""


class UsageError(PasserbyError, ValueError):
    """Arguments or settings that are wrong, or that do not go together."""


class ConfirmationRequiredError(UsageError):
    """An erasure of most of a store that was not confirmed. Nothing was changed."""


class BadInputError(PasserbyError):
    """A file, box, time or id that cannot be used."""


class NotFoundError(BadInputError):
    """An id or a name that the store does not hold."""


class StoreError(PasserbyError):
    """A store that cannot be opened, read or written."""


class BusyError(StoreError):
    """A store that another command is writing to."""


class ModelError(PasserbyError):
    """A model that cannot be downloaded or loaded."""


class GuardError(PasserbyError):
    """A stage of the guard that gave no usable answer. Nothing of that source is stored."""


class TrainingError(PasserbyError):
    """A training run that cannot continue. It saves no model."""


class Refused(PasserbyError):  # noqa: N818
    """A query that the guard refused, because it asks for a person."""


class ServiceError(PasserbyError):
    """A call to a running service that failed although its request was valid."""


class UnauthenticatedError(ServiceError):
    """A token that is missing, unknown or revoked."""


class ForbiddenError(ServiceError):
    """A call that the token's roles do not allow, or a path outside the server's roots."""


class OverloadedError(ServiceError):
    """A service that is full, or an upload past its limit."""


class UnavailableError(ServiceError):
    """A service, or a part of one, that cannot be reached. Trying again may work."""


class DeadlineError(ServiceError):
    """A call that exceeded its deadline."""
