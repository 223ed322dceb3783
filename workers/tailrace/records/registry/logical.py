"""Logical types that Avro and Protobuf share, as values that the checks of any field understand."""

import math
from decimal import Context, Decimal

LONGEST_DECIMAL_BYTES, LARGEST_SCALE = 64, 200
_EXACT = Context(prec=200)


def decimal_text(unscaled: bytes, scale: int) -> str | float:
    """Text keeps the digits of an id. One past the limits is refused only where a field names it.

    >>> decimal_text((-1250).to_bytes(2, signed=True), 2), decimal_text(b"\\x64", 0)
    ('-12.5', '100')
    """
    if len(unscaled) > LONGEST_DECIMAL_BYTES or abs(scale) > LARGEST_SCALE:
        return math.inf
    return f"{Decimal(int.from_bytes(unscaled, signed=True)).scaleb(-scale, _EXACT).normalize(_EXACT):f}"
