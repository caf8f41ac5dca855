"""Writing an export and its card, over nothing but an earlier export and its unedited card."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from confide.errors import ConfideError
from confide.files import write_whole
from confide.report.folder import MARK

_FORMAT = 1


def card_path(out: Path) -> Path:
    return out.with_suffix(".md")


def check_writable(out: Path) -> None:
    if out.suffix.lower() != ".onnx":
        raise ConfideError(f"{out}: give a file name that ends in .onnx.")
    for path, ours, what in (
        (out, _is_export, "export"),
        (card_path(out), _is_card, "model card, as it was written"),
    ):
        if path.exists() and not (path.is_file() and ours(path)):
            raise ConfideError(
                f"{path}: exists, and is not a Confide {what}. Move it, or choose another name."
            )


def write(out: Path, model: onnx.ModelProto, facts: Mapping[str, str], card: str) -> None:
    model.producer_name = str(MARK["product"])
    onnx.helper.set_model_props(model, {"confide_format": str(_FORMAT), **facts})
    check_writable(out)
    write_whole(out, model.SerializeToString())
    write_whole(card_path(out), _stamp(body := card.encode()) + b"\n" + body)


def _stamp(body: bytes) -> bytes:
    return f"<!-- Confide model card, format {_FORMAT}, {hashlib.sha256(body).hexdigest()[:16]} -->".encode()


def _is_card(path: Path) -> bool:
    stamp, _, body = path.read_bytes().partition(b"\n")
    return stamp == _stamp(body)


def _is_export(path: Path) -> bool:
    try:
        return bool(onnx.load(path, "protobuf", load_external_data=False).producer_name == MARK["product"])
    except DecodeError:
        return False
