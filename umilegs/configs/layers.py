"""Lay a file or a command line over typed settings."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from umilegs.errors import UserError
from umilegs.files import read_limited

SETTINGS_FORMAT = 1


def overridden[Typed: msgspec.Struct](settings: Typed, changes: dict[str, Any], source: str) -> Typed:
    """`settings` with `changes`, validated. `source` says where they came from, for an error."""
    merged = msgspec.to_builtins(settings)
    for key, value in changes.items():
        merged[key] = merged[key] | value if isinstance(merged.get(key), dict) and isinstance(value, dict) else value
    try:
        return msgspec.convert(merged, type(settings), strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "").replace(" - at ", " for ")
        raise UserError(f"{source}: {problem}. The command's --help lists the settings.") from None


def read_changes(path: Path) -> dict[str, Any]:
    content = read_limited(path, 2**20)
    try:
        changes = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not a TOML file: {error}. The docs show the layout.") from None
    if (version := changes.pop("format", SETTINGS_FORMAT)) != SETTINGS_FORMAT:
        raise UserError(f"{path} has settings format {version}, and this umilegs reads {SETTINGS_FORMAT}. Upgrade umilegs.")
    return changes


def with_file[Typed: msgspec.Struct](settings: Typed, path: Path | None) -> Typed:
    return overridden(settings, read_changes(path), str(path)) if path else settings


def as_toml(settings: msgspec.Struct) -> bytes:
    values = {key: value for key, value in msgspec.to_builtins(settings).items() if value is not None}
    return msgspec.toml.encode({"format": SETTINGS_FORMAT, **values})
