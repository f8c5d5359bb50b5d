"""Checking a picture's structure and size. No pixel is decoded, and nothing is inflated."""

import base64
import struct
import zlib

_MOST_PARTS = 4096
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class BadImage(Exception):
    """The message says what is wrong with it."""


def checked_image(media_type: str, encoded: str, most_pixels: int) -> str:
    """The picture in plain base64, if it is one whole, still picture of that type."""
    try:
        data = base64.b64decode(encoded.replace("\n", "").replace("\r", ""), validate=True)
        width, height = _png_size(data) if media_type == "image/png" else _jpeg_size(data)
    except (ValueError, struct.error):
        width = height = 0
    if not width or not height:
        raise BadImage("it is not a valid picture of that type")
    if width * height > most_pixels:
        raise BadImage(f"it has more than {most_pixels:,} pixels; draw it smaller")
    return base64.b64encode(data).decode()


def _png_size(data: bytes) -> tuple[int, int]:
    if not data.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"):
        raise ValueError
    view, at = memoryview(data), 8
    kinds: list[bytes] = []
    while at < len(data) and len(kinds) < _MOST_PARTS:
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + length
        if (zlib.crc32(view[at + 4 : end]),) != struct.unpack_from(">I", data, end):
            raise ValueError
        kinds.append(kind)
        at = end + 4
        if kind == b"IEND":
            break
    whole = at == len(data) and kinds[-1] == b"IEND" and b"IDAT" in kinds
    if not whole or kinds.count(b"IHDR") > 1:
        raise ValueError
    if b"acTL" in kinds:
        raise BadImage("it is animated; save it as a file")
    width, height = struct.unpack_from(">II", data, 16)
    return width, height


def _jpeg_size(data: bytes) -> tuple[int, int]:
    if not data.startswith(b"\xff\xd8") or not data.endswith(b"\xff\xd9"):
        raise ValueError
    at = 2
    frames: list[tuple[int, int]] = []
    for _ in range(_MOST_PARTS):
        lead, marker, length = struct.unpack_from(">BBH", data, at)
        if lead == 0xFF and marker == 0xDA and len(frames) == 1:
            return frames[0]
        # These markers have no length field. A decoder would go on from another place than this
        # loop does, and could find another frame, so the picture is refused.
        if lead != 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xDA:
            break
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            frames.append((width, height))
        at += 1 if marker == 0xFF else 2 + length
    raise ValueError
