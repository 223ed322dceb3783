"""Puts the join's notices into words."""

from typing import Any, NamedTuple

from tailrace.engine.join import outcomes
from tailrace.records.outputs import Alert
from tailrace.records.unmatched import IdAndTime, describe_unmatched
from tailrace.topology.durations import spelled


class Samples(NamedTuple):
    """The last row, and the last label that found none."""

    row: IdAndTime | None = None
    label: IdAndTime | None = None


def alert_of(notice: Any, samples: Samples, wait_ms: int) -> Alert:
    """`notice` is a record of `NOTICE`."""
    about, count, among, span_ms = (int(notice[name]) for name in ("about", "count", "among", "span_ms"))
    if about in outcomes.CONCERNS:
        concern = outcomes.CONCERNS[about]
        kind, figures = concern.kind, {"count": count, "among": among}
        message = f"{count} of the last {among} {concern.among} {concern.advice}."
    else:
        kind, message, figures = _about_the_stream(about, count, among, span_ms)

    if about == outcomes.STALE and span_ms:
        message += f" The last was {spelled(span_ms)} behind the other rows."
        figures["offset_ms"] = -span_ms
    if about in (outcomes.JOINED, outcomes.MATCHED):
        message += f" The last was {spelled(span_ms)} ahead."
        figures["offset_ms"] = span_ms if about == outcomes.MATCHED else -span_ms
    if about == outcomes.LATE and span_ms:
        message += (
            f" But the last was in time by its own clock, and came {spelled(span_ms)} behind other labels."
        )
        message += " Rows are held longer for such labels from now on."
    if about == outcomes.REJECTED and span_ms:
        message += f" The last had a time {spelled(span_ms)} ahead. Check its producer's clock and time zone."
        figures["offset_ms"] = span_ms
    if (
        about in (outcomes.ORPHAN, outcomes.NONE_MATCH, outcomes.NO_LABEL_YET)
        and samples.row
        and samples.label
    ):
        message += f" {describe_unmatched(samples.row, samples.label, wait_ms)}"
    return Alert(int(notice["step"]), kind, max(int(notice["clock_ms"]), 0), message, figures)


def _about_the_stream(about: int, count: int, among: int, span_ms: int) -> tuple[str, str, dict[str, int]]:
    span = spelled(abs(span_ms))
    match about:
        case outcomes.NO_LABEL_YET:
            message = "No label has found its row yet. Rows are held past their wait until one does."
            return "labels_silent", message, {"rows": count}
        case outcomes.SILENCE_BEGAN:
            message = (
                f"No label has found its row while {count} rows came, and about {among} were due. "
                "Rows are held past their wait until labels resume."
            )
            return "labels_silent", message, {"rows": count}
        case outcomes.HOLD_RAN_OUT:
            message = f"Rows have been held for {span}, which is labels.max_hold. They now end censored."
            return "labels_silent", message, {"held_ms": span_ms}
        case outcomes.LABELS_RESUMED:
            return (
                "labels_resumed",
                "Labels are finding their rows, and rows are no longer held.",
                {"lost": 0},
            )
        case outcomes.LOSS_FOUND:
            message = (
                f"Labels are finding their rows after a silence of {span}, but about {count} never came. "
                "Rows whose labels were likely to fall in the silence end censored. The others are learned."
            )
            return "labels_resumed", message, {"lost": count, "silence_ms": span_ms}
        case outcomes.SKEW_FOUND if span_ms > 0:
            message = (
                f"Even the quickest of the last {count} labels came {span} after its row, which is past "
                "labels.wait. Check both producers' clocks and time zones, or lengthen the wait."
            )
            return "clock_skew", message, {"offset_ms": span_ms}
        case outcomes.SKEW_FOUND:
            message = (
                f"Most of the last {count} labels have times before their rows', by up to {span}. "
                "Check both producers' clocks, time zones and units of time."
            )
            return "clock_skew", message, {"offset_ms": span_ms}
    return (
        "labels_orphaned",
        f"None of the last {count} labels has found a row.",
        {"count": count, "among": count},
    )
