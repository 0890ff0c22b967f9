"""What dmelm raises and warns with."""


class InputError(ValueError):
    """A mistake in data, settings or paths that the user can mend."""


class DamagedError(InputError):
    """Stored work is unfinished, or differs from what was written."""


class EmbeddingWarning(UserWarning):
    """An embedding was made, but there is a reason to doubt it."""
