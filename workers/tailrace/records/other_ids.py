"""Looks for a field that holds the other topic's ids. `check` and `init` share it."""

import re
from collections.abc import Collection, Mapping, Sequence

Texts = Sequence[str | None]

_NAMED_FOR_ANOTHER = re.compile(r".+([_ -](id|ID|Id)|[a-z](Id|ID))")


def field_with_ids(fields: Mapping[str, Texts], ids: Collection[str | None], fewest: float) -> str | None:
    """The field that holds the most of these ids, if it holds enough.

    Each id counts once, since a few small amounts would otherwise pass for serial numbers.
    """
    found = {name: len(set(filter(None, texts)).intersection(ids)) for name, texts in fields.items()}
    best = max(found, key=found.__getitem__, default=None)
    return best if best is not None and found[best] >= max(fewest, 1) else None


def own_id_doubt(
    id_field: object, label_ids: Texts, label_fields: Mapping[str, Texts], row_ids: Texts
) -> str | None:
    """Two tables that number their own records join perfectly on `id`, and to the wrong rows.

    `id_field` is the one that both topics are joined on, or None for their keys.
    """
    if id_field is not None and str(id_field).lower() != "id":
        return None
    rivals = {
        name: texts
        for name, texts in label_fields.items()
        if _NAMED_FOR_ANOTHER.fullmatch(name) and _mostly_differ(texts, label_ids)
    }
    rival = field_with_ids(rivals, set(row_ids), 0.9 * len(set(label_ids)))
    if rival is None:
        return None
    own = repr(id_field) if id_field else "key"
    return (
        f"The labels' field {rival!r} holds the rows' ids too, and names other rows than their {own} does. "
        f"If that only numbers the labels, they are joined to the wrong rows: set labels.id_field: {rival}."
    )


def _mostly_differ(texts: Texts, others: Texts) -> bool:
    return sum(text != other for text, other in zip(texts, others, strict=True)) > len(texts) / 2
