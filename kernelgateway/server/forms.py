"""The files of a multipart form, piece by piece as it arrives. No I/O."""

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from kernelgateway.errors import Invalid


class Form:
    def __init__(self, content_type: str) -> None:
        self.complete = False
        self._pieces: list[str | bytes] = []
        self._header = b""
        self._filename = b""
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise _malformed("it names no boundary")
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": self._on_header,
                    "on_header_value": self._on_header,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_file,
                    "on_part_data": lambda data, start, end: self._pieces.append(data[start:end]),
                    "on_end": lambda: setattr(self, "complete", True),
                },
            )
        except FormParserError as error:
            raise _malformed(str(error)) from None

    def feed(self, chunk: bytes) -> list[str | bytes]:
        """A string is the name of a file that begins here. Bytes belong to the latest file."""
        try:
            self._parser.write(chunk)
        except (FormParserError, UnicodeError) as error:
            raise _malformed(str(error)) from None
        pieces, self._pieces = self._pieces, []
        return pieces

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        header, self._header = self._header, b""
        if header.lower().startswith(b"content-disposition"):
            self._filename = parse_options_header(header)[1].get(b"filename", b"")

    def _on_file(self) -> None:
        # Clients escape a quotation mark in this way, and leave a percent sign as it is.
        self._pieces.append(self._filename.decode().replace("%22", '"'))
        self._filename = b""


def _malformed(reason: str) -> Invalid:
    return Invalid("invalid_form", f"The form cannot be read: {reason[:200]}.")
