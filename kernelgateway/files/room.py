"""Whether an input fits beside the others. The gateway enforces it; clients check it early."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernelgateway.errors import TooLarge
from kernelgateway.files.names import check_input_name, check_no_clash


@dataclass(frozen=True)
class Room:
    """The most bytes that one upload may have, and the setting that says so."""

    name: str
    size: int
    reason: str

    def too_large(self) -> TooLarge:
        return TooLarge("input_too_large", f"{self.name[:200]!r} is too large: {self.reason}.")

    def check(self, size: int) -> None:
        if size > self.size:
            raise self.too_large()


def room_for(name: str, sizes: Mapping[str, int], limits: Mapping[str, Any]) -> Room:
    """`sizes` are those of the inputs so far, by name. Raises if no file may take `name`."""
    check_input_name(name)
    check_no_clash(name, sizes)
    count, each, total = (int(limits[key]) for key in ("inputs", "input_bytes", "inputs_bytes"))
    others = [size for other, size in sizes.items() if other != name]
    if len(others) >= count:
        message = f"A conversation may have {count} inputs (the profile's limits.inputs)."
        raise TooLarge("too_many_inputs", message)
    left = max(0, total - sum(others))
    if each <= left:
        return Room(
            name, each, f"an input may have {each} bytes (the profile's limits.input_bytes)"
        )
    reason = f"all inputs may have {total} bytes (the profile's limits.inputs_bytes)"
    return Room(name, left, f"{reason}, which leaves room for {left} bytes")


def check_room(new: Mapping[str, int], sizes: Mapping[str, int], limits: Mapping[str, Any]) -> None:
    """Raise what uploading the `new` files in turn would raise."""
    sizes = dict(sizes)
    for name, size in new.items():
        room_for(name, sizes, limits).check(size)
        sizes[name] = size
