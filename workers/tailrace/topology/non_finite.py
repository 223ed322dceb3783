"""JSON has no infinity and no NaN, so pydantic writes a setting such as `.inf` as null."""

import math
from typing import Any


def with_non_finite(document: Any, original: Any) -> Any:
    """Return the document, with each null replaced where `original` has an infinity or NaN in its place.

    >>> with_non_finite({"range": [0, None], "seed": None}, {"range": [0, math.inf], "seed": 1})
    {'range': [0, inf], 'seed': None}
    """
    if isinstance(document, dict) and isinstance(original, dict):
        return {key: with_non_finite(value, original.get(key)) for key, value in document.items()}
    if isinstance(document, list) and isinstance(original, list) and len(document) == len(original):
        return list(map(with_non_finite, document, original))
    if document is None and isinstance(original, float) and not math.isfinite(original):
        # NaN equals nothing, but lists and dicts that hold the very same object are equal.
        return math.nan if math.isnan(original) else original
    return document
