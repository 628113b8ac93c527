"""The one kind of exception that users are meant to read."""


class UserError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""


class NotARecording(UserError):
    """A file that holds no poses at all, such as the notes that people keep beside their recordings."""


def printable(text: object) -> str:
    """A file's own text may not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in str(text))
