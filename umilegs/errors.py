"""The one exception that users are meant to read."""


class UserError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""


def printable(text: object) -> str:
    """A file's own text may not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in str(text))
