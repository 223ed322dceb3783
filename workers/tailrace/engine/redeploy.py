"""Carries a partition over to an edited topology. Waiting rows and unchanged members survive.

Here is decided which members go on. Each part then takes what still holds from its predecessor.
"""

from collections.abc import Collection, Iterator
from typing import Any

from tailrace.engine.edit import Edit, edits
from tailrace.engine.partition import Partition
from tailrace.engine.pending.shape import RowShape, kept_categories, marked, shape_of, without_fields
from tailrace.models.member import NOT_YET, Member, Standing
from tailrace.models.resampling import RESAMPLING_KEYS
from tailrace.records.outputs import Alert, Notice
from tailrace.topology import Topology
from tailrace.topology.values import class_name


def obstacle(old: Partition, topology: Topology) -> str | None:
    """Why the partition cannot be carried over, with what would let it."""
    for name, vocabulary in old.models.encodings.vocabularies.items():
        count = len(vocabulary.words)
        if name in topology.features.categories and count > topology.features.max_categories:
            return f"has {count} values of {name}. Set features.max_categories to at least that"

    if old.class_numbers and old.class_numbers.arrived:
        default: list[Any] = [] if topology.default_label is None else [topology.default_label]
        needed = len(set(map(class_name, [*old.class_numbers.arrived, *default])))
        if needed > topology.labels.max_classes:
            return f"needs {needed} classes. Set labels.max_classes to at least that"

    examples = topology.output_topics.get("examples")
    can_rebuild = (
        examples and examples == old.topology.output_topics.get("examples") and topology.state.rebuild_rows
    )
    if topology.is_unsupervised or can_rebuild:
        return None
    keys = edits(old.topology, topology)
    kept = _kept(
        old,
        topology,
        keys,
        old.lost,
        _has_new_inputs(old.topology, topology, _retyped(old.topology, topology)),
    )
    for member in old.models:
        has_learned = member.answers and not member.is_set_aside
        if has_learned and member.name not in kept and f"models.{member.name}" not in keys:
            cause = f"cannot be loaded ({member.lost})" if member.lost else "this edit would rebuild"
            remedy = "Install the code that wrote it" if member.lost else "Put the edit back"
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
    new = Partition(topology, old.spilled, stored)
    retyped = _retyped(old.topology, topology) if sees_retyping else set()
    edit = _edit_between(old, new, lost, retyped)
    new.redeploys = old.redeploys + 1
    new.control_offset = old.control_offset
    was, now = old.pending.shape, _next_shape(old, new, edit, retyped)

    new.models.encodings.carry_over(old.models.encodings, kept_categories(was, now))
    _carry_members(old, new, edit)
    if new.class_numbers and old.class_numbers:
        new.class_numbers.load(old.class_numbers.state())
        new.join.set_default(new.class_numbers.default_number)
    new.join.carry_over(old.join)
    new.omitted.load(old.omitted.state())
    new.scores.carry_over(old.scores, *(["served", *shape.sub_models, "baseline"] for shape in (was, now)))
    notices = [*_notices(edit, old.lost), *new.stages.carry_over(old.stages, edit)]
    new.pending.carry_over(old.pending, now)
    return new, [notice.at(new.join.steps, new.join.clock_ms) for notice in notices]


def _edit_between(old: Partition, new: Partition, lost: Collection[str], retyped: Collection[str]) -> Edit:
    keys = edits(old.topology, new.topology)
    has_new_inputs = _has_new_inputs(old.topology, new.topology, retyped)
    kept = _kept(old, new.topology, keys, lost, has_new_inputs)
    edits_ensemble = any(key.split(".")[0] == "ensemble" for key in keys)
    first = new.models.first.name
    return Edit(
        keys,
        has_new_inputs,
        lost,
        dropped=[name for name in old.models.members if name not in kept],
        fresh=[name for name in new.models.members if name not in kept],
        has_new_ensemble=not kept or edits_ensemble or old.models.sub_models != new.models.sub_models,
        has_new_first_member=first != old.models.first.name or first not in kept,
    )


def _retyped(was: Topology, now: Topology) -> set[str]:
    """The fields that keep their name and change their type. Their old values mean something else."""
    before = was.features.types
    return {name for name, kind in now.features.types.items() if before.get(name, kind) != kind}


def _has_new_inputs(was: Topology, now: Topology, retyped: Collection[str]) -> bool:
    inputs = [(f.numbers, f.codings, f.hashes, f.max_categories) for f in (was.features, now.features)]
    return bool(retyped) or inputs[0] != inputs[1]


def _kept(
    old: Partition, topology: Topology, keys: Collection[str], lost: Collection[str], has_new_inputs: bool
) -> list[str]:
    """The members that go on as they are."""
    if old.topology.model_per != topology.model_per or not {"seed", *RESAMPLING_KEYS}.isdisjoint(keys):
        return []
    if has_new_inputs and topology.model_per:
        return []  # A segment's models are found by the codes of the categories.

    def goes_on(member: Member) -> bool:
        fits_inputs = not has_new_inputs or member.model.takes_any_fields or member.lost
        return (
            bool(fits_inputs)
            and member.answers
            and member.name not in lost
            and f"models.{member.name}" not in keys
        )

    kept = list(filter(goes_on, old.models))
    # Members in shadow cannot serve alone. They are rebuilt with the rest, and then vote at once.
    return [member.name for member in kept] if any(member.votes for member in kept) else []


def _carry_members(old: Partition, new: Partition, edit: Edit) -> None:
    models = new.models
    kept = [name for name in models.members if name not in edit.fresh]
    models.carry_over(old.models, kept, with_ensemble=not edit.has_new_ensemble)
    if edit.fresh or edit.has_new_ensemble:
        models.next_version()
    if new.topology.is_unsupervised:
        return  # A trial would rest on labels, so a new member votes as soon as it has seen enough rows.

    if edit.has_new_ensemble:
        models.renew_ensemble()
    for name in edit.fresh:
        # A successor takes over the name of a member that voted, or was about to. Its trial is shorter.
        before = old.models.members.get(name)
        is_successor = before and (before.votes or before.standing.promote_after_ms != NOT_YET)
        models.members[name].standing = Standing(NOT_YET, NOT_YET, 0 if is_successor else NOT_YET)


def _next_shape(old: Partition, new: Partition, edit: Edit, retyped: Collection[str]) -> RowShape:
    was = without_fields(old.pending.shape, retyped)
    kept = [
        mark
        for member in old.models
        if member.name not in edit.dropped
        for mark in was.sub_models[member.columns]
    ]
    marks = marked(new.models.sub_models, kept, new.redeploys)
    return shape_of(new.topology.features, marks, new.topology.labels.wait_ms, was, new.redeploys)


def _notices(edit: Edit, causes: dict[str, str]) -> Iterator[Notice]:
    for name in edit.fresh:
        if name in causes and f"models.{name}" not in edit.keys:
            message = f"Member {name} cannot be loaded, and is rebuilt from the examples."
            yield Notice("member_lost", message, {"member": name, "error": causes[name]})
    if keys := [key for key in edit.keys if not key.startswith("order of")] or list(edit.keys):
        listed = ", ".join(keys[:10]) + (f" and {len(keys) - 10} more" if len(keys) > 10 else "")
        rebuilt = f" To be rebuilt: {', '.join(edit.fresh)}." if edit.fresh else ""
        yield Notice("redeployed", f"The topology has changed in {listed}.{rebuilt}", {"members": edit.fresh})
