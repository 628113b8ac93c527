"""Who says whether an attempt worked, as in Robot Utility Models. Each gets a question and the wrist camera's picture."""

import base64
import os
import sys
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from umilegs.errors import UserError
from umilegs.trajectories.episode import Image
from umilegs.trajectories.images import as_jpeg

Verifier = Callable[[str, Image], bool]
KEY_VARIABLE = "UMILEGS_VERIFIER_KEY"


def yes_or_no(answer: str) -> bool | None:
    return {"yes": True, "y": True, "no": False, "n": False}.get([*answer.lower().split(), ""][0].strip(".,!*\"'"))


@dataclass
class AskOperator:
    picture_path: Path

    def __call__(self, question: str, picture: Image) -> bool:
        self.picture_path.write_bytes(as_jpeg(picture))
        print(f"See {self.picture_path}. {question} [y/n]", file=sys.stderr)
        for line in sys.stdin:
            if (answer := yes_or_no(line)) is not None:
                return answer
        raise UserError("the operator gave no answer. Type y or n.")


@dataclass
class AskModel:
    """At an OpenAI-compatible address, such as http://127.0.0.1:8000/v1."""

    address: str
    model: str

    def __call__(self, question: str, picture: Image) -> bool:
        shown = {
            "type": "image_url",
            "image_url": {"url": "data:image/jpeg;base64," + base64.b64encode(as_jpeg(picture)).decode()},
        }
        message = {"role": "user", "content": [{"type": "text", "text": f"{question} Answer yes or no."}, shown]}
        body = msgspec.json.encode({"model": self.model, "messages": [message], "temperature": 0})
        request = urllib.request.Request(
            f"{self.address.rstrip('/')}/chat/completions", body, {"Content-Type": "application/json"}
        )
        if key := os.environ.get(KEY_VARIABLE):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                text = str(msgspec.json.decode(response.read(2**20))["choices"][0]["message"]["content"])
        except (OSError, ValueError, LookupError, TypeError) as problem:
            raise UserError(
                f"the verifier at {self.address} failed ({problem}). Check it, --verifier-model and {KEY_VARIABLE}."
            ) from None
        if (answer := yes_or_no(text)) is None:
            raise UserError(f"the verifier said {text[:100]!r}, which is neither yes nor no. Try another model.")
        return answer
