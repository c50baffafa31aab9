"""The header that accompanies the content of every message in a deployment."""

from flwr.app import ConfigRecord, RecordDict

from tnfl_flower._flower.serde import deserialize_content as deserialize_content
from tnfl_flower._flower.serde import serialize_content as serialize_content
from tnfl_flower.deployment.documents import MessageHeader
from tnfl_strategies.protocol.errors import TnflError

HEADER_RECORD = "deployment"


def attach_header(content: RecordDict, header: MessageHeader) -> RecordDict:
    """Return `content` with `header` as an additional record."""
    return RecordDict({**content, HEADER_RECORD: ConfigRecord({"json": header.model_dump_json()})})


def split_header(content: RecordDict) -> tuple[RecordDict, MessageHeader]:
    """Invert `attach_header`. Raise `TnflError` if the header is missing or invalid."""
    records = dict(content)
    try:
        header = MessageHeader.model_validate_json(str(records.pop(HEADER_RECORD)["json"]))
    except KeyError, ValueError:
        raise TnflError("The message is rejected: it has no valid deployment header.") from None
    return RecordDict(records), header
