"""The bridge's messages: one msgpack map each. No time in them is on any clock but the robot's."""

from typing import Annotated

import msgspec
from msgspec import Meta

from umilegs.errors import UserError, printable

VERSION = 1
MOST_REQUEST_BYTES, MOST_REPLY_BYTES, MOST_POINTS = 2**23, 2**16, 256
MAX_AGES, MAX_PIXELS = 16, 2 * 1024**2  # Of one request. More pixels would take too long to copy within a tick
MAX_REASON_CHARACTERS = 500
Number = Annotated[float, Meta(ge=-1e7, le=1e7)]
Pose = tuple[Number, Number, Number, Number, Number, Number, Number]  # Position, then wxyz quaternion
Ages = Annotated[tuple[Annotated[float, Meta(ge=0, le=2)], ...], Meta(max_length=MAX_AGES)]
PER_AGE, PER_POINT = Meta(max_length=MAX_AGES), Meta(max_length=MOST_POINTS)


class Needs(msgspec.Struct, frozen=True):
    """What a policy wants to see. Ages are seconds before the observation's instant, oldest first."""

    pose_ages_s: Ages = (0.05, 0.0)
    picture_ages_s: Ages = ()
    pixels: Annotated[int, Meta(ge=16, le=1024)] = 224

    def __post_init__(self) -> None:
        if not self.pose_ages_s or self.pose_ages_s[-1]:
            raise ValueError("pose_ages_s must end with 0, the instant that chunks are relative to")
        if len(self.picture_ages_s) * self.pixels**2 > MAX_PIXELS:
            raise UserError(f"a policy may see {MAX_PIXELS:,} pixels at once. Ask for fewer pictures, or smaller ones")


class Message(msgspec.Struct, kw_only=True, tag_field="kind", tag=str.lower):
    number: int
    """The robot's own. An answer repeats it."""
    version: int = VERSION


class Request(Message):
    needs: Needs
    time_s: Number
    """Of the observation's instant, since the operator said go."""
    start_pose_w: Pose
    tool_poses_w: Annotated[list[Pose], PER_AGE]
    widths_m: Annotated[list[Number], PER_AGE]
    jpegs: Annotated[list[bytes], PER_AGE]


class Reply(Message):
    times_s: Annotated[list[Number], Meta(min_length=2, max_length=MOST_POINTS)]
    tool_poses: Annotated[list[Pose], PER_POINT]
    widths_m: Annotated[list[Number], PER_POINT]
    is_last: bool = False
    force_limit_n: Number | None = None


class Want(Message):
    """The answer to a request that was made for other needs. So the server keeps no state, and either side can restart."""

    needs: Needs


class Refusal(Message):
    reason: str


class Versioned(msgspec.Struct):
    version: int


encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Request | Reply | Want | Refusal).decode


def decode(content: bytes) -> Request | Reply | Want | Refusal:
    try:
        if (version := msgspec.msgpack.decode(content, type=Versioned).version) == VERSION:
            return _decode(content)
    except (ValueError, RecursionError) as problem:
        raise UserError(f"is malformed ({problem})") from None
    raise UserError(f"has protocol version {version}, and this side speaks {VERSION}")


def brief(reason: object) -> str:
    """Fit to show, though the other side may have written it."""
    return printable(str(reason)[:MAX_REASON_CHARACTERS])


def decode_needs(needs: Needs) -> Needs:
    """As they will be after crossing the wire, so that they compare equal."""
    try:
        return msgspec.msgpack.decode(msgspec.msgpack.encode(needs, enc_hook=lambda numbers: numbers.tolist()), type=Needs)
    except (TypeError, AttributeError, msgspec.ValidationError) as problem:
        raise UserError(f"the policy's needs cannot be met: {problem}.") from None
