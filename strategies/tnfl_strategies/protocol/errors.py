"""The exception for invalid input, and formatting of names in its messages."""

from collections.abc import Iterable, Sequence


class TnflError(Exception):
    """An error that the user can fix.

    Parameters
    ----------
    public_message : str
        Text that may leave a site.
    private_message : str, optional
        Text that names samples or values. Only the holder of the data sees it.
    """

    def __init__(self, public_message: str, private_message: str = "") -> None:
        super().__init__(f"{public_message} {private_message}".strip())
        self.public_message = public_message

    @classmethod
    def combine(cls, errors: Sequence[TnflError]) -> TnflError:
        """Return one error with a line for each distinct message of `errors`."""
        combined = cls("\n".join(dict.fromkeys(map(str, errors))))
        combined.public_message = "\n".join(dict.fromkeys(error.public_message for error in errors))
        return combined


def format_names(names: Iterable[object], max_count: int = 6) -> str:
    """Return the first `max_count` names, quoted, and the count of omitted names."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix
