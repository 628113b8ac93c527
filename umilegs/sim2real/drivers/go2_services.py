"""The Go2's services, which answer a request on one topic with a response on another."""

import ctypes
import time
from collections.abc import Callable

import numpy as np

from umilegs.errors import UserError
from umilegs.sim2real.drivers import dds
from umilegs.sim2real.drivers.dds_types import BYTE_SEQUENCE, STRING, MessageType, Records, struct

ANSWER_S = 4.0
REPEAT_S = 0.2
KEPT_MESSAGES = 64  # Every client hears the responses to all the others
SUCCESS = 0
WITHOUT_SERVICES = "Lay the robot down, switch sport mode off in its app, and pass --release-sport-mode false."

IDENTITY = struct(("id", "<i8"), ("api_id", "<i8"))
REQUEST_HEADER = struct(
    ("identity", IDENTITY), ("lease", struct(("id", "<i8"))), ("policy", struct(("priority", "<i4"), ("noreply", "?")))
)
RESPONSE_HEADER = struct(("identity", IDENTITY), ("status", struct(("code", "<i4"))))
REQUEST = struct(("header", REQUEST_HEADER), ("parameter", STRING), ("binary", BYTE_SEQUENCE))
RESPONSE = struct(("header", RESPONSE_HEADER), ("data", STRING), ("binary", BYTE_SEQUENCE))
REQUEST_TYPE = MessageType("unitree_api::msg::dds_::Request_", REQUEST)
RESPONSE_TYPE = MessageType("unitree_api::msg::dds_::Response_", RESPONSE)


def text_of(string: np.void) -> str:
    return ctypes.string_at(int(string["address"])).decode(errors="replace")


def write_with_text(writer: dds.Writer, message: Records, field: str, text: str) -> None:
    characters = ctypes.create_string_buffer(text.encode())
    message[field]["address"] = ctypes.addressof(characters)
    writer.write(message)


class Client:
    def __init__(self, network: dds.Network, service: str) -> None:
        self.service = service
        self._responses = dds.Reader(network, f"rt/api/{service}/response", RESPONSE_TYPE, KEPT_MESSAGES)
        self._requests = dds.Writer(network, f"rt/api/{service}/request", REQUEST_TYPE)

    def call(self, api: int, parameter: str = "{}") -> str:
        """The response's data. The request is repeated, since the first can precede discovery, so that must be harmless."""
        request, call_id = np.zeros(1, REQUEST), time.monotonic_ns()
        request["header"]["identity"] = (call_id, api)
        outcome = "did not answer"
        deadline_s = time.monotonic() + ANSWER_S
        while time.monotonic() < deadline_s:
            write_with_text(self._requests, request, "parameter", parameter)
            time.sleep(REPEAT_S)
            for response in self._responses.take():
                if response["header"]["identity"]["id"] != call_id:
                    continue
                code = response["header"]["status"]["code"]
                if code == SUCCESS:
                    return text_of(response["data"])
                outcome = f"gave error {code} for"
        raise UserError(f"the Go2's {self.service} service {outcome} call {api}. {WITHOUT_SERVICES}")


class Server:
    """The robot's side, for a simulated one."""

    def __init__(self, network: dds.Network, service: str) -> None:
        self._requests = dds.Reader(network, f"rt/api/{service}/request", REQUEST_TYPE, KEPT_MESSAGES)
        self._responses = dds.Writer(network, f"rt/api/{service}/response", RESPONSE_TYPE)

    def answer(self, carry_out: Callable[[int], tuple[int, str]]) -> None:
        """Answers the requests that have come. `carry_out` takes the API's number, and gives a status code and the data."""
        for request in self._requests.take():
            identity = request["header"]["identity"]
            code, data = carry_out(int(identity["api_id"]))
            response = np.zeros(1, RESPONSE)
            response["header"]["identity"] = identity
            response["header"]["status"]["code"] = code
            write_with_text(self._responses, response, "data", data)
