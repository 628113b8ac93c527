"""The Go2's topics on Cyclone DDS."""

import importlib.metadata
import socket
from collections.abc import Iterator
from typing import Any

import numpy as np

from umilegs.configs.runtime import LOOPBACK
from umilegs.errors import UserError
from umilegs.sim2real.drivers.go2_messages import LOW_CMD, LOW_STATE, TYPE_NAMES, Records

# Before the import, since loading another version is already too much.
if not (INSTALLED := importlib.metadata.version("cyclonedds")).startswith("0.10."):
    raise UserError(f"cyclonedds {INSTALLED} can crash the Go2's own 0.10.2 as soon as they meet. Install cyclonedds==0.10.2.")

from cyclonedds.core import DDSException, Policy, Qos
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import annotations, make_idl_struct, types
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

PRIMITIVES = {
    "u1": types.uint8,
    "u2": types.uint16,
    "i2": types.int16,
    "u4": types.uint32,
    "i4": types.int32,
    "f4": types.float32,
}
LITTLE_ENDIAN_CDR = b"\x00\x01\x00\x00"


def idl(package: str, name: str, **fields: Any) -> Any:
    return annotations.final(annotations.autoid("sequential")(make_idl_struct(name, f"{package}.msg.dds_.{name}", fields)))


def idl_of(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype:
        return types.array[idl_of(dtype.base), dtype.shape[0]]
    if dtype.names:
        return idl("unitree_go", TYPE_NAMES[dtype], **{name: idl_of(dtype[name]) for name in dtype.names})
    return PRIMITIVES[dtype.str[1:]]


def primitives(dtype: np.dtype[Any], offset: int = 0) -> Iterator[tuple[int, int]]:
    """The offset and size of each."""
    if dtype.subdtype:
        for number in range(dtype.shape[0]):
            yield from primitives(dtype.base, offset + number * dtype.base.itemsize)
    elif dtype.fields:
        for inner, own_offset, *_ in dtype.fields.values():
            yield from primitives(inner, offset + own_offset)
    else:
        yield offset, dtype.itemsize


def quick_type(dtype: np.dtype[Any]) -> Any:
    """Its samples hold a `record`. CDR is the C struct with less padding, so moving bytes replaces Cyclone's slow codec."""
    in_struct: list[int] = []
    on_wire: list[int] = []
    end = len(LITTLE_ENDIAN_CDR)
    for offset, size in primitives(dtype):
        end += -end % size + size
        in_struct += range(offset, offset + size)
        on_wire += range(end - size, end)
    kind, struct_bytes, wire_bytes = idl_of(dtype), np.array(in_struct), np.array(on_wire)

    def holding(record: Records) -> Any:
        (sample := object.__new__(kind)).record = record
        return sample

    def serialize(sample: Any, **_: Any) -> bytes:
        wire = np.zeros(end, np.uint8)
        wire[:4] = list(LITTLE_ENDIAN_CDR)
        wire[wire_bytes] = sample.record.view(np.uint8)[struct_bytes]
        return wire.tobytes()

    def deserialize(content: bytes) -> Any:
        record = np.zeros(int(len(content) >= end and content[1] & 1), dtype)  # None, if it is short or big-endian
        if len(record):
            record.view(np.uint8)[struct_bytes] = np.frombuffer(content, np.uint8)[wire_bytes]
        return holding(record)

    kind.holding = staticmethod(holding)
    kind.serialize = serialize
    kind.deserialize = staticmethod(deserialize)
    return kind


LowCmd, LowState = quick_type(LOW_CMD), quick_type(LOW_STATE)
Identity = idl("unitree_api", "RequestIdentity_", id=types.int64, api_id=types.int64)
Lease = idl("unitree_api", "RequestLease_", id=types.int64)
CallPolicy = idl("unitree_api", "RequestPolicy_", priority=types.int32, noreply=bool)
RequestHeader = idl("unitree_api", "RequestHeader_", identity=Identity, lease=Lease, policy=CallPolicy)
Request = idl("unitree_api", "Request_", header=RequestHeader, parameter=str, binary=types.sequence[types.uint8])
Status = idl("unitree_api", "ResponseStatus_", code=types.int32)
ResponseHeader = idl("unitree_api", "ResponseHeader_", identity=Identity, status=Status)
Response = idl("unitree_api", "Response_", header=ResponseHeader, data=str, binary=types.sequence[types.uint8])


def require_interface(interface: str) -> None:
    if interface not in (known := [name for _, name in socket.if_nameindex()]):
        raise UserError(f"there is no network interface {interface!r}. Pass --interface one of: {', '.join(known)}.")


class Network:
    """One DDS participant, on one named interface. It does not hear itself."""

    def __init__(self, interface: str, domain: int) -> None:
        require_interface(interface)
        general = f'<Interfaces><NetworkInterface name="{interface}"/></Interfaces>'
        discovery = ""
        if interface == LOOPBACK:
            general += "<AllowMulticast>false</AllowMulticast>"
            discovery = '<ParticipantIndex>auto</ParticipantIndex><Peers><Peer address="127.0.0.1"/></Peers>'
        config = f"<General>{general}</General><Discovery>{discovery}</Discovery><Tracing><Verbosity>severe</Verbosity></Tracing>"
        try:
            self.domain = Domain(domain, f"<CycloneDDS><Domain>{config}</Domain></CycloneDDS>")
        except DDSException:
            raise UserError(
                f"DDS cannot use {interface}. Bring it up with an address; a Go2's network is 192.168.123.0/24."
            ) from None
        self.participant = DomainParticipant(domain)

    def reader(self, topic: str, kind: Any, depth: int = 1) -> Any:
        qos = Qos(Policy.Reliability.BestEffort, Policy.History.KeepLast(depth), Policy.IgnoreLocal.Participant)
        return DataReader(self.participant, Topic(self.participant, topic, kind), qos)

    def writer(self, topic: str, kind: Any) -> Any:
        return DataWriter(self.participant, Topic(self.participant, topic, kind))


def taken(reader: Any, kind: Any, most: int) -> list[Any]:
    """Without the notices that a writer has gone."""
    return [sample for sample in reader.take(most) if isinstance(sample, kind)]


def records(reader: Any, kind: Any, dtype: np.dtype[Any], most: int) -> Records:
    return np.frombuffer(b"".join(sample.record.tobytes() for sample in taken(reader, kind, most)), dtype)
