"""ZIP archives that contain a data file. Nothing is extracted to disk."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import replace

from tnfl_clients.io.files import DataFile, translate_read_errors
from tnfl_clients.io.reader import ReadRequest
from tnfl_strategies.protocol.errors import TnflError, format_names

SUFFIX = ".zip"
AUXILIARY_NAME = re.compile(r"\.|~\$|readme|licen[cs]e|checksum|md5|sha256", re.IGNORECASE)


def select_member(
    file: DataFile, suffixes: Collection[str], request: ReadRequest
) -> tuple[DataFile, ReadRequest]:
    """Return the only data file of an archive, or the one that `--sheet` names.

    If the option named the member, it is unset in the returned request.
    """
    with translate_read_errors(file.name), zipfile.ZipFile(file.path) as archive:
        members = [DataFile(file.path, name) for name in archive.namelist()]
    members = [member for member in members if member.suffix in suffixes]
    if named := [x for x in members if request.options.sheet in (x.member, x.name)]:
        options = request.options.model_copy(update={"sheet": ""})
        members, request = named, replace(request, options=options)
    else:
        members = [member for member in members if not AUXILIARY_NAME.match(member.name)]
    if not members:
        raise TnflError(f"{file.name} holds no data file with a suffix in {', '.join(suffixes)}.")
    if len(members) > 1:
        raise TnflError(
            f"{file.name} holds several data files. Select one with --sheet, or extract them.",
            f"They are {format_names(member.member for member in members)}.",
        )
    return members[0], request
