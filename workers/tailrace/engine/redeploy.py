"""Carries a partition over to an edited topology. Waiting rows and unchanged members survive."""

from collections.abc import Collection, Iterator
from typing import Any

from tailrace.engine.join import LEDGERS
from tailrace.engine.partition import Partition
from tailrace.engine.pending.shape import (
    RowShape,
    kept_categories,
    marked,
    reshape,
    shape_of,
    without_fields,
)
from tailrace.engine.stages.drift.stage import DRIFT
from tailrace.engine.stages.table import outlives
from tailrace.engine.voting import RETRAINED
from tailrace.models.building import DEFAULT_MODELS
from tailrace.models.member import NOT_YET
from tailrace.models.resampling import RESAMPLING_KEYS
from tailrace.records.outputs import Alert, Notice
from tailrace.topology import Topology
from tailrace.topology.values import class_name

FIXED = (
    *("name", "task", "rekey", "features.topic", "labels.topic"),
    *("features.id_field", "features.time_field", "labels.time_field", "labels.minus", "labels.unit"),
)
"""Waiting rows, offsets or the clock would mean something else after an edit of these."""


def edits(was: Topology, now: Topology) -> dict[str, tuple[Any, Any]]:
    """By key. A member or a field counts as one key."""
    return dict(_differences(_outline(was), _outline(now)))


def _outline(topology: Topology) -> dict[str, Any]:
    outline = topology.design()
    # Columns and votes are laid out in the order written.
    outline["order of fields"] = list(topology.features.fields)
    outline["order of models"] = list(topology.models or DEFAULT_MODELS)
    if not topology.models:
        outline["models"] = {
            name: [step.model_dump(mode="json", by_alias=True) for step in steps]
            for name, steps in DEFAULT_MODELS.items()
        }
    return outline


def _differences(was: Any, now: Any, key: str = "") -> Iterator[tuple[str, tuple[Any, Any]]]:
    if isinstance(was, dict) and isinstance(now, dict):
        for name in was | now:
            yield from _differences(was.get(name), now.get(name), f"{key}.{name}" if key else name)
    elif was is not now and was != now:  # A setting of NaN is unchanged too.
        yield key, (was, now)


def obstacle(old: Partition, topology: Topology) -> str | None:
    """Why the partition cannot be carried over, with what would let it."""
    for name, vocabulary in old.rows.vocabularies.items():
        if name in topology.features.categories and len(vocabulary.words) > topology.features.max_categories:
            return (
                f"has {len(vocabulary.words)} values of {name}. Set features.max_categories to at least that"
            )
    if old.arrived_classes:
        default: list[Any] = [] if topology.default_label is None else [topology.default_label]
        needed = len(set(map(class_name, [*old.arrived_classes, *default])))
        if needed > topology.labels.max_classes:
            return f"needs {needed} classes. Set labels.max_classes to at least that"
    examples = [defined.output_topics.get("examples") for defined in (old.topology, topology)]
    if topology.is_unsupervised or (
        examples[0] and examples[0] == examples[1] and topology.state.rebuild_rows
    ):
        return None
    changed = edits(old.topology, topology)
    new_inputs = _has_new_inputs(old.topology, topology, _retyped(old.topology, topology))
    kept = _kept(old, topology, changed, old.lost, new_inputs)
    for member in old.members.members:
        if (
            member.name not in kept
            and f"models.{member.name}" not in changed
            and member.standing.answers_from != NOT_YET
        ):
            cause = (
                f"cannot be loaded ({old.lost[member.name]})"
                if member.name in old.lost
                else "this edit would rebuild"
            )
            remedy = "Install the code that wrote it" if member.name in old.lost else "Put the edit back"
            return (
                f"holds the member {member.name}, which {cause}, and there are no examples to rebuild it "
                f"from. {remedy}, or rename it to start it afresh"
            )
    return None


def carry_over(
    old: Partition,
    topology: Topology,
    lost: Collection[str],
    stored: bool = False,
    sees_retyping: bool = True,
) -> tuple[Partition, list[Alert]]:
    """`lost` names what starts afresh although its settings are the same. The old partition is used up.

    `sees_retyping` is off to replay a redeploy of release 0.3.0, which knew a column by its name alone.
    """
    changed, new = edits(old.topology, topology), Partition(topology, old.spilled, stored)
    sections = {key.split(".")[0] for key in changed}
    retyped = _retyped(old.topology, topology) if sees_retyping else set()
    new_inputs = _has_new_inputs(old.topology, topology, retyped)
    kept = _kept(old, topology, changed, lost, new_inputs)
    fresh = [member.name for member in new.members.members if member.name not in kept]
    before = [member.name for member in old.members.members]

    dropped = {*before, *([DRIFT] if "drift" in sections or DRIFT in lost else ())} - {*kept}
    state = old.state(without=dropped)
    same_ensemble = bool(kept) and old.members.voices == new.members.voices and "ensemble" not in sections
    if not same_ensemble:
        state["members"]["ensemble"] = None
    shape = _next_shape(old, new, kept, retyped)
    _reshape(state, old.shape, shape)
    was, now = (("served", *voices, "baseline") for voices in (old.shape.voices, shape.voices))
    new.scores.carry_over(old.scores, was, now)
    state["scores"] = new.scores.state()
    if new_inputs or sections & {"watch", "order of fields"}:
        state["watch"] = None
    new_scale = topology.is_unsupervised and new.members.members[0].name not in {before[0]} & {*kept}
    if "threshold" in sections or new_scale:
        state["threshold"] = None
    state["observers"] = {name: own for name, own in state["observers"].items() if outlives(name, changed)}
    new.load(state)
    new.redeploys += 1
    new.newcomers.admit(fresh, [name for name in fresh if name in _successors(old)])
    if not same_ensemble:
        new.newcomers.renew_ensemble(new.voting.next_version())
    elif fresh:
        new.voting.next_version()

    alerts = [notice.at(new.join.steps, new.join.clock_ms) for notice in _notices(changed, fresh, old.lost)]
    if new.retrained and (why := _why_withdraw(topology, new_inputs, lost)):
        alerts += new.obey(new.retrained.withdrawals(why))
        new.retrained.lost = False
    return new, alerts


def _retyped(was: Topology, now: Topology) -> set[str]:
    """The fields that keep their name and change their type. Their old values mean something else."""
    before = was.features.types
    return {name for name, kind in now.features.types.items() if before.get(name, kind) != kind}


def _has_new_inputs(was: Topology, now: Topology, retyped: Collection[str]) -> bool:
    inputs = [(f.numbers, f.codings, f.hashes, f.max_categories) for f in (was.features, now.features)]
    return bool(retyped) or inputs[0] != inputs[1]


def _kept(
    old: Partition, topology: Topology, changed: Collection[str], lost: Collection[str], new_inputs: bool
) -> list[str]:
    """The members that go on as they are."""
    kept = [
        member
        for member in old.members.members
        if {f"models.{member.name}", "seed", *RESAMPLING_KEYS}.isdisjoint(changed)
        and old.topology.model_per == topology.model_per
        # Its parts are found by the codes of the categories.
        and not (new_inputs and topology.model_per)
        and member.name not in lost
        and member.standing.answers_from != NOT_YET
        # An imported model takes a dict of whatever fields there are.
        and (not new_inputs or member.player.takes_any_fields or member.name in old.lost)
    ]
    # Members in shadow cannot serve alone. They are rebuilt with the rest, and seated at once.
    any_votes = any(member.standing.votes_from != NOT_YET for member in kept)
    return [member.name for member in kept if any_votes]


def _successors(old: Partition) -> list[str]:
    """The names that had a vote, or were about to take one over."""
    return [
        member.name
        for member in old.members.members
        if min(member.standing.votes_from, member.standing.seat_after_ms) != NOT_YET
    ]


def _next_shape(old: Partition, new: Partition, kept: Collection[str], retyped: Collection[str]) -> RowShape:
    features = new.topology.features
    was = without_fields(old.shape, retyped)
    redeploy = old.redeploys + 1
    voices = [mark for m in old.members.members if m.name in kept for mark in was.voices[m.voices]]
    marks = marked(new.members.voices, voices, redeploy)
    return shape_of(features, marks, new.topology.labels.wait_ms, was, redeploy)


def _reshape(state: dict[str, Any], was: RowShape, now: RowShape) -> None:
    state["shape"] = now
    reshape(state["join"]["waiting"], state["table"], was, now)
    for name in set(LEDGERS) - {"waiting"}:
        state["join"][name]["deadline_ms"] += now.wait_ms - was.wait_ms
    kept = kept_categories(was, now)
    state["vocabularies"] = {name: known for name, known in state["vocabularies"].items() if name in kept}


def _why_withdraw(topology: Topology, new_inputs: bool, lost: Collection[str]) -> str | None:
    if topology.retrain is None:
        return "retraining is turned off"
    if new_inputs:
        return "the fields have changed"
    return "a version cannot be loaded" if RETRAINED in lost else None


def _notices(changed: Collection[str], fresh: list[str], lost: dict[str, str]) -> Iterator[Notice]:
    for name in fresh:
        if name in lost and f"models.{name}" not in changed:
            message = f"Member {name} cannot be loaded, and is rebuilt from the examples."
            yield Notice("member_lost", message, {"member": name, "error": lost[name]})
    if keys := [key for key in changed if not key.startswith("order of")] or list(changed):
        listed = ", ".join(keys[:10]) + (f" and {len(keys) - 10} more" if len(keys) > 10 else "")
        rebuilt = f" To be rebuilt: {', '.join(fresh)}." if fresh else ""
        yield Notice("redeployed", f"The topology has changed in {listed}.{rebuilt}", {"members": fresh})
