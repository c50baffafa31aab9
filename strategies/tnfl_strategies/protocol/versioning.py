"""The version check that all stored formats share."""

from tnfl_strategies.protocol.errors import TnflError


def check_format_version(source: object, version: int, max_version: int) -> None:
    """Raise `TnflError` if the file `source` has a format `version` above `max_version`."""
    if version > max_version:
        raise TnflError(
            f"{source} has format {version}, which needs a newer tnfl. This one reads formats up "
            f"to {max_version}."
        )
