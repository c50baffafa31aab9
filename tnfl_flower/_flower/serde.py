"""Message content as bytes, in Flower's protobuf encoding."""

from flwr.app import RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict


def serialize_content(content: RecordDict) -> bytes:
    """Return a deterministic encoding of `content`, so that its digest identifies it."""
    return recorddict_to_proto(content).SerializeToString(deterministic=True)


def deserialize_content(data: bytes) -> RecordDict:
    """Invert `serialize_content`."""
    return recorddict_from_proto(ProtoRecordDict.FromString(data))
