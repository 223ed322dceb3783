"""Sorts the one dict that a snapshot of format 3 held into the parts of a partition."""

from contextlib import suppress

import numpy as np

from tailrace.engine.join import LEDGERS
from tailrace.engine.join.join import new_records
from tailrace.engine.join.outcomes import OUTCOMES, TALLY
from tailrace.parts import Data


def renamed(data: Data, **names: str) -> Data:
    return {names.get(key, key): value for key, value in data.items()}


def current_partition(old: Data, task: str, river: str) -> Data:
    classes = old["classes"]["learned"] if old["classes"] else [False, True] * (task in ("binary", "anomaly"))
    *_, control_offset, changes = old["retrained"]["scalars"] if old["retrained"] else (0, 0)
    models = current_model_set(old["members"], old["vocabularies"], classes)
    models["version"] += old["scalars"]["_resets"] + changes
    models["is_cold"] = old["scalars"]["_cold"]
    return {
        "models": models,
        "class_numbers": old["classes"] and {"arrived": old["classes"]["arrived"]},
        "join": _join(old["join"]),
        "omitted": {"seen_field": None},
        "scores": old["scores"],
        "stages": {"states": _stages(old, river)},
        "pending": {
            "windows": old["windows"] and current_windows(old["windows"]["histories"]),
            "windows_were_short": bool(old["windows"] and old["windows"]["were_short"]),
            "shape": renamed(old["shape"], voices="sub_models"),
            "columns": old["table"],
        },
        "redeploys": old["redeploys"],
        "control_offset": old["publisher"][1] if "publisher" in old else control_offset,
    }


def current_model_set(old: Data, vocabularies: Data, classes: list[object]) -> Data:
    members = {
        name: {
            "health": renamed(
                member["health"], failed_lessons="failed_examples", further_lessons="further_examples"
            ),
            "standing": renamed(member["standing"], seat_after_ms="promote_after_ms"),
            "model_state": member["player"],
        }
        for name, member in old["members"].items()
    }
    known = {name: {"words": words, "overflowed": count} for name, (words, count) in vocabularies.items()}
    return {
        "width": old["width"],
        "encodings": {"vocabularies": known, "classes": classes},
        "version": 1,
        "is_cold": False,
        "guard": old["screen"],
        "resampling": {"draws": old["draws"]},
        "members": members,
        "ensemble": old["ensemble"],
        "ensemble_from": old["ensemble_from"],
        "validation_set": old["reserve"] and {"rows": old["reserve"]["rows"]},
        "recent_predictions": old["since_decision"][0],
        "recent_examples": old["since_decision"][1],
    }


def current_windows(histories: Data) -> Data:
    return {"histories": {name: renamed(history, rows="kept") for name, history in histories.items()}}


def _join(old: Data) -> Data:
    """What the current join knows of the label stream stays blank until the hand-over."""
    join: Data = new_records()
    for name in old["progress"].dtype.names:
        join["progress"][name] = old["progress"][name]
    join["tally"] = np.zeros(len(OUTCOMES), TALLY)
    join["tally"][: len(old["tally"])] = old["tally"]
    return join | {name: old[name] for name in LEDGERS} | {"samples": (None, None)}


def _stages(old: Data, river: str) -> Data:
    observers = old["observers"]
    next_offset, learned = old["newcomers"]
    stages = {
        "warm_start": {"progress": old["history"]},
        "retraining": old["retrained"] and _retraining(old["retrained"], river),
        "threshold": old["threshold"] and {"recent_scores": _running_quantiles(old["threshold"])},
        "backfill": {"next_offset": next_offset, "learned": learned},
        "drift": _drift(old["drift"]),
        "budget": old["budget"] and _budget(old["budget"]),
        "clusters": "publisher" in old and {"last_row_ms": old["publisher"][0]},
        "input_drift": old["watch"] and {key.lstrip("_"): value for key, value in old["watch"].items()},
        "quantiles": "quantiles" in observers and _quantiles(observers["quantiles"]),
        "segments": "segments" in observers and renamed(observers["segments"], segments="segment_states"),
        "model_cap": observers.get("model_sets"),
        "anomalies": observers.get("anomalies"),
        "active": "active" in observers and {"asker": observers["active"]},
        "new_classes": "new_classes" in observers and _new_classes(observers["new_classes"]),
    }
    return {name: state for name, state in stages.items() if state}


def _retraining(old: Data, river: str) -> Data:
    from tailrace.state.format3.retrained import current_model  # It imports this module.

    for contest in old["seats"].values():
        for version in filter(None, [contest["shadow"], *contest["promoted"]]):
            # Shared errors have no model. One that cannot be read stays as it is, and is withdrawn.
            with suppress(Exception):
                version["data"] = version["data"] and current_model(version["data"], river)
    (arriving_version, chunks), corrections, totals, drift, *_ = old["scalars"]
    return {
        "contests": old["seats"],
        "arriving_version": arriving_version,
        "arrived_chunks": chunks,
        "corrections": corrections,
        "totals": totals,
        "habits": old["habits"],
        "drift": drift,
    }


def _running_quantiles(old: Data) -> Data:
    old["count"], old["renew_at"] = old.pop("counts")
    return old


def _quantiles(old: Data) -> Data:
    for _, errors in old["errors"]:
        errors["sum"], errors["count"] = errors.pop("sizes")
        for name in ("scaled", "extremes"):
            errors[name] = _running_quantiles(errors[name])
    return old | {"errors": dict(old["errors"])}


def _budget(old: Data) -> Data:
    old["accounts"] = renamed(old["accounts"], slot="period", risk_slots="risk_periods")
    return renamed(old, next_alert_slot="next_alert_period")


def _new_classes(old: Data) -> Data:
    old["unknown_ids"], old["rows"], old["groups"], old["names"] = old.pop("rest")
    return old


def _drift(old: Data) -> Data:
    if detector := old["detector"]:
        counters = {key.lstrip("_"): value for key, value in detector.pop("counters").items()}
        detector = counters | {"marks": detector.pop("marks"), "detector": detector}
    reset_due, from_version = old["scalars"]
    recall = old["recall"] and _recall(old["recall"])
    return {
        "reset_due": reset_due,
        "from_version": from_version,
        "recall": recall,
        "detector_state": detector,
    }


def _recall(old: Data) -> Data:
    def checkpoint(saved: Data) -> list[object]:
        return [saved[key] for key in ("width", "players", "ensemble", "kind")]

    pool = old["pool"]
    pool["active"], pool["newest"], pool["evicted"] = pool.pop("counts")
    pool["concepts"] = {
        number: {"checkpoint": checkpoint(saved), "usual_loss": loss}
        for number, saved, loss in pool["concepts"]
    }
    return {
        "pool": pool,
        "rows": old["rows"],
        "served_losses": old["losses"],
        "checkpoints": [(labels, checkpoint(saved)) for labels, saved in old["checkpoints"]],
        "drifted": old["drifted"],
    }
