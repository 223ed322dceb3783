"""Drafts a topology from the latest labels of a topic, and their rows in another."""

from functools import partial

import numpy as np

from tailrace.compiled import Floats
from tailrace.drafting.columns import NEARLY_ALL, Column
from tailrace.drafting.draft import Choices, Draft, DraftKey, client_blocks, name_from
from tailrace.drafting.fields import guess_fields, is_named_as_id
from tailrace.drafting.label import choose_label, guess_target, unlabelled_draft
from tailrace.drafting.sampled import Sampled, TopicReader
from tailrace.drafting.timing import event_time, guess_wait, latest_time
from tailrace.kafka.log import KafkaLog
from tailrace.kafka.sampling import Sampler
from tailrace.kafka.settings import KafkaSettings
from tailrace.kafka.topics import Topics
from tailrace.records.pairs import own_id_doubt, paired
from tailrace.topology import Topology, parse_topology

MOST_ID_FIELDS_TRIED = 2


def draft_from_topics(features: str, labels: str, choices: Choices) -> Draft:
    name = choices.name or name_from(features.removesuffix("features"))
    bare = _bare_topology(name, features, labels, choices)
    settings = KafkaSettings(bare)
    counts = Topics(bare, settings).input_counts()
    sampler = Sampler(KafkaLog(settings), dict(zip((features, labels), counts, strict=True)))
    latest_rows, latest_labels = sampler.latest(features), sampler.latest(labels)
    row_reader = TopicReader(bare.features, latest_rows, choices.registry)
    label_reader = TopicReader(bare.labels, latest_labels, choices.registry)

    tried = []
    for id_field in _ways_to_join(row_reader.read(latest_rows), label_reader.read(latest_labels)):
        ids = (partial(reader.ids, id_field=id_field) for reader in (row_reader, label_reader))
        sample = sampler.joined(features, labels, *ids)
        rows, outcomes = row_reader.read(sample.rows), label_reader.read(sample.labels)
        named = set(filter(None, outcomes.ids(id_field)))
        found = len(named.intersection(rows.ids(id_field))) / max(len(named), 1)
        tried.append((found, id_field, sample, rows, outcomes))
        if found >= 0.5:
            break
    found, id_field, sample, rows, outcomes = max(tried, key=lambda way: way[0])

    label, doubt = choose_label([c for c in outcomes.columns if c.name != id_field], choices.label, labels)
    label_fields = {column.name: column.texts for column in outcomes.columns}
    id_doubt = own_id_doubt(id_field, outcomes.ids(id_field), label_fields, rows.ids(id_field))
    doubts = list(filter(None, [doubt, id_doubt]))
    at, known, pairs, delays_ms = _timing(rows, outcomes, id_field)
    target = guess_target(label, choices.task, labels)
    doubts += target.doubts
    targets = np.full(len(rows.keys), np.nan)
    targets[[i for i, _ in pairs]] = target.values[[j for _, j in pairs]]
    inputs = [c for c in rows.columns if c is not at and c.name not in (id_field, label.name)]
    fields, field_doubts = guess_fields(inputs, label, targets, target.task.value, features)
    if rows.column(label.name):
        field_doubts.append(f"{label.name!r} is left out of the rows' fields: it has the label's name.")
    wait, wait_doubts = guess_wait(delays_ms)
    if found < NEARLY_ALL:
        further = "They may be further back than was read, and so slower than labels.wait."
        why = further if sample.cut_short else "Check features.id_field."
        doubts.append(f"No row was found for {1 - found:.0%} of the sampled labels. {why}")

    of_rows = [DraftKey("topic", features), *row_reader.formats]
    of_labels = [DraftKey("topic", labels), *label_reader.formats]
    of_rows += [DraftKey("id_field", id_field, "labels are joined on it")] if id_field else []
    of_labels += [DraftKey("field", label.name)]
    if at and known:
        of_rows.append(DraftKey("time_field", at.name, "when the row became known"))
        of_labels.append(DraftKey("time_field", known.name, "when the label became known"))
    entries = [DraftKey("name", name), target.task]
    clients, client_doubts = client_blocks(choices)
    entries += [
        DraftKey("features", [*of_rows, DraftKey("fields", fields)]),
        DraftKey("labels", [*of_labels, wait, *target.settings]),
    ]
    origin = f"{len(rows.keys):,} records of {features} and {len(outcomes.keys):,} of {labels}"
    return Draft(name, origin, entries + clients, [*doubts, *field_doubts, *wait_doubts, *client_doubts])


def draft_from_topic(features: str, choices: Choices) -> Draft:
    """For a task that needs no labels."""
    name = choices.name or name_from(features.removesuffix("features"))
    bare = _bare_topology(name, features, None, choices)
    settings = KafkaSettings(bare)
    sampler = Sampler(KafkaLog(settings), {features: Topics(bare, settings).input_counts()[0]})
    latest = sampler.latest(features)
    reader = TopicReader(bare.features, latest, choices.registry)
    rows = reader.read(latest)
    keys, origin = [DraftKey("topic", features), *reader.formats], f"{len(rows.keys):,} records of {features}"
    if at := event_time(rows.columns):
        keys.append(DraftKey("time_field", at.name))
    return unlabelled_draft(name, features, origin, keys, [c for c in rows.columns if c is not at], choices)


def _bare_topology(name: str, features: str, labels: str | None, choices: Choices) -> Topology:
    """Enough of one to reach the topics."""
    document = {
        "name": name,
        "task": "clustering",
        "features": {"topic": features, "fields": {" ": "category"}},
        "kafka": choices.kafka,
        "registry": choices.registry,
    }
    return parse_topology(document | ({"labels": {"topic": labels, "wait": "1s"}} if labels else {}), "init")


def _ways_to_join(rows: Sampled, labels: Sampled) -> list[str | None]:
    """None is the key. A field with many values comes first: a key may only say whose row it is."""

    def variety(ids: list[str | None]) -> float:
        return len(set(filter(None, ids))) / max(len(ids), 1)

    def fits(column: Column) -> bool:
        is_shared = labels.column(column.name) and variety(column.texts) > 0.5
        return column.times_ms is None and bool(is_named_as_id(column) or is_shared)

    named = sorted(filter(fits, rows.columns), key=lambda c: (not labels.column(c.name), -variety(c.texts)))
    ways: list[str | None] = [None] if any(rows.keys) or not named else []
    ways += [column.name for column in named[:MOST_ID_FIELDS_TRIED]]
    return sorted(ways, key=lambda way: -round(variety(rows.ids(way)), 1))


def _timing(
    rows: Sampled, labels: Sampled, id_field: str | None
) -> tuple[Column | None, Column | None, list[tuple[int, int]], Floats]:
    """Fields give the times if both topics have one, and they show a delay. Otherwise Kafka's stamps do."""

    def joined(rows_ms: Floats, labels_ms: Floats) -> tuple[list[tuple[int, int]], Floats]:
        times = (np.nan_to_num(times_ms).tolist() for times_ms in (rows_ms, labels_ms))
        pairs = paired(rows.ids(id_field), next(times), labels.ids(id_field), next(times))
        return pairs, np.array([labels_ms[j] - rows_ms[i] for i, j in pairs])

    at, known = event_time(rows.columns), latest_time(labels.columns)
    if at and known and at.times_ms is not None and known.times_ms is not None:
        pairs, delays_ms = joined(at.times_ms, known.times_ms)
        if not pairs or np.mean(delays_ms > 0) >= 0.5:
            return at, known, pairs, delays_ms
    return None, None, *joined(rows.stamps_ms, labels.stamps_ms)
