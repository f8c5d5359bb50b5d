"""The copy of a picture that a model gets. The result, the record and files keep the original."""

import base64
import io
from dataclasses import dataclass

PICTURE_TYPES = ("image/png", "image/jpeg")
# An API refuses the whole request, and every later turn, over one picture beyond these.
# Anthropic's allows longer sides only while a request has at most 20 pictures.
_LONGEST_SIDE = 2000
_LARGEST_BASE64 = 5 << 20
# A picture comes from a sandbox, and decoding takes four bytes for each pixel that it claims.
MOST_PIXELS = 25_000_000


@dataclass(frozen=True)
class Picture:
    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    def for_a_model(self) -> "Picture | None":
        """This picture if it fits, or else a smaller copy. None if it cannot be decoded."""
        from PIL import Image, ImageOps

        kind = self.media_type.removeprefix("image/").upper()
        try:  # opening reads only the header
            with Image.open(io.BytesIO(base64.b64decode(self.base64)), formats=[kind]) as opened:
                if max(opened.size) <= _LONGEST_SIDE and len(self.base64) <= _LARGEST_BASE64:
                    return self
                if opened.width * opened.height > MOST_PIXELS:
                    return None
                image = ImageOps.exif_transpose(opened)
            if image.mode == "I;16":
                image = image.point(lambda level: level / 256)
            # A palette cannot be resampled smoothly, and thin lines would vanish.
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            side = _LONGEST_SIDE
            while True:
                image.thumbnail((side, side), Image.Resampling.LANCZOS)
                saved = io.BytesIO()
                image.save(saved, kind, quality=90, icc_profile=None)
                if len(encoded := base64.b64encode(saved.getvalue())) <= _LARGEST_BASE64:
                    return Picture(self.media_type, encoded.decode())
                side = max(image.size) * 2 // 3
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return None
