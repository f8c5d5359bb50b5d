"""The copy of a picture that a model gets. The result, the record and files keep the original."""

import base64
import io
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernelgateway.results import CellResult

if TYPE_CHECKING:
    from PIL.Image import Image

PICTURE_TYPES = ("image/png", "image/jpeg")
# An API refuses the whole request, and every later turn, over one picture beyond these.
# Anthropic's allows longer sides only while a request has at most 20 pictures.
_LONGEST_SIDE = 2000
_LARGEST_BASE64 = 5 << 20
_SHORTEST_LEGIBLE_SIDE = 100
# A picture comes from a sandbox, and decoding takes four bytes for each pixel that it claims.
MOST_PIXELS = 25_000_000


@dataclass(frozen=True)
class Picture:
    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    def for_a_model(self, room: int = _LARGEST_BASE64) -> "Picture | None":
        """This picture if its base64 fits `room`, or else a smaller copy, if one can be made."""
        from PIL import Image, ImageOps

        room = min(room, _LARGEST_BASE64)
        kind = self.media_type.removeprefix("image/").upper()
        try:  # opening reads only the header
            with Image.open(io.BytesIO(base64.b64decode(self.base64)), formats=[kind]) as opened:
                if max(opened.size) <= _LONGEST_SIDE and len(self.base64) <= room:
                    return self
                if opened.width * opened.height > MOST_PIXELS:
                    return None
                image = ImageOps.exif_transpose(opened)
            if image.mode == "I;16":
                image = image.point(lambda level: level / 256)
            # A palette cannot be resampled smoothly, and thin lines would vanish.
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            side = _LONGEST_SIDE
            while side >= _SHORTEST_LEGIBLE_SIDE:
                image.thumbnail((side, side), Image.Resampling.LANCZOS)
                encoded = _encoded(image, kind, quality=90)
                # Fewer colours cost a chart less than fewer pixels do.
                if len(encoded) > room and kind == "PNG":
                    encoded = _encoded(image.quantize(method=Image.Quantize.FASTOCTREE), kind)
                if len(encoded) <= room:
                    return Picture(self.media_type, encoded)
                side = max(image.size) * 3 // 4
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            pass
        return None


def _encoded(image: "Image", kind: str, **options: int) -> str:
    saved = io.BytesIO()
    image.save(saved, kind, icc_profile=None, **options)
    return base64.b64encode(saved.getvalue()).decode()


def for_a_model(result: CellResult, room: int = sys.maxsize) -> tuple[str, list[Picture]]:
    """The text, and the pictures within `room` characters of base64 in all."""
    originals = {
        number: Picture(kind, "".join(display[kind].split()))
        for number, display in enumerate(result.displays, 1)
        if (kind := next((kind for kind in PICTURE_TYPES if kind in display), None))
    }
    copies: dict[int, Picture | None] = {}
    # The lightest go first, and leave the rest of their share to the heavier ones.
    for number in sorted(originals, key=lambda number: len(originals[number].base64)):
        share = room // (len(originals) - len(copies))
        copy = copies[number] = originals[number].for_a_model(share)
        room -= len(copy.base64) if copy else 0
    text, pictures = result.text, []
    for number in originals:
        if picture := copies[number]:
            pictures.append(picture)
        else:
            text += (
                f"\nNotice: Display {number} cannot be shown to you: it is damaged, has more than "
                f"{MOST_PIXELS:,} pixels, or finds no room."
            )
    return text, pictures
