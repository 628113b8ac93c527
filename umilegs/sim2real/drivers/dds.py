"""Reading and writing NumPy records on DDS topics."""

import socket
import weakref
from typing import Self

import numpy as np
from numpy.typing import NDArray

from umilegs.configs.runtime import LOOPBACK
from umilegs.errors import UserError
from umilegs.sim2real.drivers import ddsc
from umilegs.sim2real.drivers.dds_types import MessageType, Records

MAX_DOMAIN = 232  # A higher one's UDP ports would be over 65535


def require_interface(interface: str) -> None:
    if interface not in (known := [name for _, name in socket.if_nameindex()]):
        raise UserError(f"there is no network interface {interface!r}. Pass --interface one of: {', '.join(known)}.")


def configuration(interface: str) -> str:
    general = f'<Interfaces><NetworkInterface name="{interface}"/></Interfaces>'
    discovery = ""
    if interface == LOOPBACK:
        general += "<AllowMulticast>false</AllowMulticast>"
        discovery = '<ParticipantIndex>auto</ParticipantIndex><Peers><Peer address="127.0.0.1"/></Peers>'
    tracing = "<Verbosity>severe</Verbosity><OutputFile>stderr</OutputFile>"  # The default is a file in the working folder
    parts = f"<General>{general}</General><Discovery>{discovery}</Discovery><Tracing>{tracing}</Tracing>"
    return f"<CycloneDDS><Domain>{parts}</Domain></CycloneDDS>"


class Domain:
    """Cyclone's sockets and threads for one domain. A process can open each only once, so its networks share them."""

    def __init__(self, interface: str, number: int) -> None:
        require_interface(interface)
        if not 0 <= number <= MAX_DOMAIN:
            raise UserError(f"--domain must be from 0 to {MAX_DOMAIN}, not {number}. A Go2 is on 0.")
        library = ddsc.library()
        try:
            handle = library.dds_create_domain(number, configuration(interface).encode())
        except OSError:
            raise UserError(
                f"DDS cannot use {interface}. Bring it up with an address; a Go2's network is 192.168.123.0/24."
            ) from None
        weakref.finalize(self, library.dds_delete, handle)


_domains = weakref.WeakValueDictionary[tuple[str, int], Domain]()


def _leave(participant: int, _kept_until_now: Domain) -> None:
    ddsc.library().dds_delete(participant)


class Network:
    """One DDS participant, on one named interface. It does not hear itself.

    It leaves, with its readers and writers, when it is closed or dropped, or at exit.
    """

    def __init__(self, interface: str, domain: int) -> None:
        shared = _domains[interface, domain] = _domains.get((interface, domain)) or Domain(interface, domain)
        self.participant: int = ddsc.library().dds_create_participant(domain, None, None)
        self.close = weakref.finalize(self, _leave, self.participant, shared)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def topic(self, name: str, kind: MessageType) -> int:
        return int(ddsc.library().dds_create_topic(self.participant, kind.descriptor, name.encode(), None, None))


def _free_contents(addresses: NDArray[np.uintp], kind: MessageType, _kept_until_now: NDArray[np.uint8]) -> None:
    for address in addresses.tolist():
        ddsc.library().dds_sample_free(address, kind.descriptor, ddsc.FREE_CONTENTS)


class Reader:
    """Keeps the newest `depth` messages. It is best-effort, which matches any writer and never holds one up."""

    def __init__(self, network: Network, topic: str, kind: MessageType, depth: int = 1) -> None:
        self._network, self._dtype, self._depth = network, kind.dtype, depth
        library = ddsc.library()
        qos = library.dds_create_qos()
        try:
            library.dds_qset_reliability(qos, ddsc.BEST_EFFORT, 0)
            library.dds_qset_history(qos, ddsc.KEEP_LAST, depth)
            library.dds_qset_ignorelocal(qos, ddsc.IGNORE_OWN_PARTICIPANT)
            self._handle = library.dds_create_reader(network.participant, network.topic(topic, kind), qos, None)
        finally:
            library.dds_delete_qos(qos)
        # Bytes, since NumPy does not copy a record's padding, and a CRC needs that to stay zero.
        self._slots = np.zeros((depth, kind.dtype.itemsize), np.uint8)
        self._addresses = np.array([slot.ctypes.data for slot in self._slots], np.uintp)
        self._infos = np.zeros(depth, ddsc.SAMPLE_INFO)
        weakref.finalize(self, _free_contents, self._addresses, kind, self._slots)

    def take(self) -> Records:
        """What has come, oldest first, without waiting. Strings and sequences point to memory that the next call reuses."""
        addresses, infos = self._addresses.ctypes.data, self._infos.ctypes.data
        count = ddsc.library().dds_take(self._handle, addresses, infos, self._depth, self._depth)
        is_message = self._infos["valid_data"][:count]  # The others say that a writer has gone
        return self._slots[:count][is_message].ravel().view(self._dtype)


class Writer:
    """With the default QoS, as in Unitree's SDK: reliable, but only the newest message is ever sent again."""

    def __init__(self, network: Network, topic: str, kind: MessageType) -> None:
        self._network, self._dtype = network, kind.dtype
        self._handle = ddsc.library().dds_create_writer(network.participant, network.topic(topic, kind), None, None)

    def write(self, records: Records) -> None:
        """Each as a message of its own."""
        if records.dtype != self._dtype or records.ndim != 1:
            raise TypeError("these are not a row of this topic's records")
        first = records.ctypes.data
        for number in range(len(records)):
            ddsc.library().dds_write(self._handle, first + number * records.strides[0])
