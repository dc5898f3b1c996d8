"""The error that commands show as one line, without a traceback."""


class InputError(ValueError):
    """A file, folder or setting that the user can mend."""
