"""The one exception that users are meant to read."""


class UserError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""
