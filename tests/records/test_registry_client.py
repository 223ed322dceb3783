"""Only the registry's own "no such schema" rejects a record, and no secret is ever quoted."""

import base64
import json
import logging
import subprocess
import sys
import tempfile
import traceback

import pytest
from confluent_kafka.schema_registry import SchemaReference

from tailrace.errors import ConfigError, TryLater
from tailrace.records.decode import Decoder
from tailrace.records.registry import check_registry, client
from tests.records.registries import InMemory, message_classes, record, serving
from tests.streams import NOW_MS, raw, row, topology

FIELDS, SECRET = {"a": "number"}, "hunter2-secret"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(client, "MISSES_A_SECOND", 10_000)


@pytest.fixture
def value(writers):
    return writers.avro(record(a="int"))({"a": 1})


def unknown(number):
    return (1_000 + number).to_bytes(5) + b"\x02"


def avro(registry):
    return topology(features={"format": "avro"}, registry=registry)


@pytest.mark.parametrize("failure", [500, 503, 429, 401, 403, 404, 302, 200, "hang up"])
def test_a_registry_that_fails_rejects_nothing(registry, decoded, value, failure, monkeypatch):
    monkeypatch.setattr(client, "REST_AFTER_FAILURE_S", 3600)
    registry.failure, registry.requests = failure, []
    for _ in range(20):
        with pytest.raises(TryLater, match=r"schema registry at http://127\.0\.0\.1") as later:
            decoded("avro", FIELDS, [value])
    assert len(registry.requests) == (2 if failure in (403, 404) else 1)  # With the subject, and without.
    registry.failure, now_s = None, client.time.monotonic
    monkeypatch.setattr(client.time, "monotonic", lambda: now_s() + 3600)
    later.value.retry()
    assert decoded("avro", FIELDS, [value]) == [{"a": 1}]


def test_known_schemas_need_no_registry(registry, decoded, value):
    decoded("avro", FIELDS, [value])
    registry.failure = 503
    assert decoded("avro", FIELDS, [value]) == [{"a": 1}]


def test_an_unknown_id_is_asked_for_once_and_again_a_little_later(registry, writers, decoded, monkeypatch):
    monkeypatch.setattr(client, "MISS_TRUSTED_S", 3600)
    early = (1).to_bytes(5) + b"\x02"
    for _ in range(20):
        assert set(decoded("avro", FIELDS, [early] * 50)) == {
            "the value names schema 1, which the registry does not have"
        }
    assert registry.requests == ["GET /schemas/ids/1?subject=t.features-value", "GET /schemas/ids/1"]
    writers.header(record(a="int"))
    monkeypatch.setattr(client, "MISS_TRUSTED_S", 0)
    assert decoded("avro", FIELDS, [early]) == [{"a": 1}]


@pytest.fixture
def patience():
    """As in a worker that has time for one unknown id in each batch."""
    token = client.patience_s.set(0)
    yield lambda: client.patience_s.set(1e-9)
    client.patience_s.reset(token)


def test_a_flood_of_unknown_ids_hides_no_schema_of_another_subject(registry, writers, decoded, value):
    other = writers.avro(record("Other", a="int"), "by.RecordName-value")({"a": 2})
    found = decoded("avro", FIELDS, [*map(unknown, range(30)), value, other])
    assert found[-2:] == [{"a": 1}, {"a": 2}]
    assert all("the registry does not have" in reason for reason in found[:-2])


def test_a_worker_gives_way_to_a_flood_and_gets_further_each_time(registry, decoded, patience, monkeypatch):
    monkeypatch.setattr(client, "MISS_TRUSTED_S", 0)
    values = list(map(unknown, range(10)))
    for _ in range(9):
        patience()
        with pytest.raises(TryLater, match=r"t\.features name many unknown schemas"):
            decoded("avro", FIELDS, values)
    patience()
    assert all("the registry does not have" in reason for reason in decoded("avro", FIELDS, values))
    assert len(registry.requests) == 2 * 10


@pytest.mark.parametrize("flood_is_over", [False, True])
def test_an_id_that_a_flood_named_may_be_given_out(writers, decoded, patience, monkeypatch, flood_is_over):
    monkeypatch.setattr(client, "MISS_TRUSTED_S", 0)
    monkeypatch.setattr(client, "FLOOD_OVER_AFTER_S", 0 if flood_is_over else 3600)
    early = (1).to_bytes(5) + b"\x02"
    patience()
    with pytest.raises(TryLater):
        decoded("avro", FIELDS, [early, unknown(0)])
    header = writers.header(record(a="int"))
    patience()
    assert decoded("avro", FIELDS, [early if flood_is_over else header + b"\x04"]) == [
        {"a": 2 - flood_is_over}
    ]


def test_misses_are_paced(decoded, monkeypatch):
    slept = []
    monkeypatch.setattr(client, "MISSES_A_SECOND", 0.001)
    monkeypatch.setattr(client.time, "sleep", slept.append)
    decoded("avro", FIELDS, [unknown(n) for n in range(3)])
    assert [round(seconds, -3) for seconds in slept] == [0, 1000, 1000]


def test_nothing_that_a_schema_names_is_fetched(writers, decoded, tmp_path):
    (tmp_path / "x.proto").write_text('syntax = "proto3"; message X { int32 a = 1; }')
    with serving(InMemory()) as other:
        header = writers.header({"$ref": f"{other.url}/schemas/ids/1"}, "JSON")
        assert decoded("json-schema", FIELDS, [header + b'{"a": 1, "$ref": "x"}']) == [{"a": 1}]
        assert "cannot be used" in decoded("avro", FIELDS, [writers.header(record(a=other.url))])[0]
        assert other.requests == []
    for path in (tmp_path / "x.proto", f"../../..{tmp_path}/x.proto"):
        header = writers.header(f'syntax = "proto3"; import "{path}"; message R {{ X x = 1; }}', "PROTOBUF")
        assert "cannot be used" in decoded("protobuf", FIELDS, [header + b"\0"])[0]


def test_a_schema_that_cannot_be_used_rejects_only_its_own_records(writers, decoded, value):
    orphan = writers.header(record(a="X"), references=[SchemaReference("X", "deleted", 1)])
    found = decoded("avro", FIELDS, [writers.header("{"), orphan, value])
    assert "cannot be used" in found[0]
    assert "refers to a schema that the registry does not have" in found[1]
    assert found[2] == {"a": 1}


def test_a_machine_that_cannot_compile_a_schema_rejects_nothing(writers, decoded, monkeypatch):
    value = writers.header('syntax = "proto3"; message Uncached { int32 a = 1; }', "PROTOBUF") + b"\0"
    with monkeypatch.context() as broken, pytest.raises(ConfigError, match="TMPDIR"):
        broken.setattr(tempfile, "tempdir", "/no/such/folder")
        decoded("protobuf", FIELDS, [value])
    with monkeypatch.context() as broken, pytest.raises(TryLater, match="killed"):
        broken.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, -9))
        decoded("protobuf", FIELDS, [value])
    assert decoded("protobuf", FIELDS, [value]) == [{"a": 0}]


@pytest.mark.parametrize("failure", [401, 500, "hang up"])
@pytest.mark.parametrize("in_url", [False, True])
def test_credentials_are_sent_and_never_shown(registry, value, monkeypatch, caplog, failure, in_url):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("PASSWORD", SECRET)
    monkeypatch.setenv("SECONDS", "30")
    settings = {"url": registry.url, "basic.auth.user.info": "me:${PASSWORD}", "timeout": "${SECONDS}"}
    chosen = avro({"url": registry.url.replace("//", "//me:${PASSWORD}@")} if in_url else settings)
    registry.failure = failure
    with pytest.raises(TryLater) as later:
        Decoder(chosen).features(raw([row("k", 0, value)]), NOW_MS)
    encoded = base64.b64encode(f"me:{SECRET}".encode()).decode()
    assert registry.credentials == f"Basic {encoded}"
    shown = "".join(traceback.format_exception(later.value)) + caplog.text + repr(chosen)
    assert SECRET not in shown
    assert encoded not in shown


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": ""}, "registry.url"),
        ({"url": f"me:{SECRET}@127.0.0.1"}, "registry.url"),
        ({"url": f"http://127.0.0.1, me:{SECRET}@127.0.0.1"}, "http://"),
        ({"url": "${NOT_SET}"}, "registry.url: the environment variable NOT_SET"),
        ({"basic.auth.user.info": SECRET}, "basic.auth.user.info"),
        ({"unknown.id.status": 500}, "403 or 404"),
        ({"pasword": SECRET}, "pasword"),
        ({"timeout": SECRET}, "registry.timeout"),
        ({"proxy": f"me:{SECRET}@127.0.0.1"}, "http://"),
        ({"ssl.ca.location": "/no/such/file"}, "No such file"),
    ],
)
def test_wrong_settings_are_named(settings, words):
    with pytest.raises(ConfigError, match=words) as error:
        Decoder(avro({"url": "http://127.0.0.1"} | settings))
    assert SECRET not in "".join(traceback.format_exception(error.value))


def test_the_preflight_tells_a_registry_from_a_wrong_path(registry):
    check_registry(topology())
    check_registry(avro({"url": registry.url}))
    with pytest.raises(TryLater, match=r"path in registry\.url"):
        check_registry(avro({"url": f"{registry.url}/wrong"}))


def test_an_id_is_read_in_the_context_of_the_topics_subject(registry, writers, decoded):
    header, default_context = writers.header(record(b="int", a="int")), registry.backend

    def with_contexts(method, path, body):
        if "subject=t.features-value" in path:
            return 200, json.dumps({"schema": json.dumps(record(a="int", b="int"))}).encode()
        return default_context(method, path, body)

    registry.backend = with_contexts
    assert decoded("avro", FIELDS, [header + b"\x02\x04"]) == [{"a": 1}]


def test_a_registry_that_looks_only_under_the_subject_is_asked_again_without(registry, decoded, value):
    backend = registry.backend
    registry.backend = lambda *request: (
        (404, b'{"error_code": 40401}') if "subject=" in request[1] else backend(*request)
    )
    assert decoded("avro", FIELDS, [value]) == [{"a": 1}]


def test_a_403_for_an_unknown_id_rejects_only_if_the_user_says_so_and_rights_remain(registry, value):
    backend, readable = registry.backend, ["/schemas/types", "/schemas/ids/1"]

    def as_redpanda(method, path, body):
        is_allowed = path.partition("?")[0] in readable
        return backend(method, path, body) if is_allowed else (403, b'{"error_code": 403}')

    def rejects(chosen, *values):
        block = Decoder(chosen).features(raw([row("k", NOW_MS, value) for value in values]), NOW_MS)
        return [reject and reject.reason for reject in block.rejects]

    registry.backend = as_redpanda
    with pytest.raises(TryLater, match=r"set unknown\.id\.status: 403"):
        check_registry(avro({"url": registry.url}))
    told = avro({"url": registry.url, "unknown.id.status": 403})
    check_registry(told)
    missing = "the value names schema 1000, which the registry does not have"
    assert rejects(told, unknown(0), value) == [missing, None]
    readable.remove("/schemas/ids/1")
    with pytest.raises(TryLater, match="HTTP 403"):
        rejects(told, unknown(1))


def test_a_map_as_javas_serializers_spelled_it(writers, decoded):
    entry = "message MEntry { option map_entry = true; string key = 1; int32 value = 2; }"
    header = writers.header(f'syntax = "proto3"; message R {{ repeated MEntry m = 1; {entry} }}', "PROTOBUF")
    written = message_classes('syntax = "proto3"; message R { map<string, int32> m = 1; }')["R"](m={"x": 7})
    assert decoded("protobuf", {"m.x": "number"}, [header + b"\0" + written.SerializeToString()]) == [
        {"m.x": 7}
    ]


def test_a_protobuf_library_that_is_too_old_rejects_nothing(writers, decoded, monkeypatch):
    value = writers.header('syntax = "proto3"; message Old { int32 a = 1; }', "PROTOBUF") + b"\0"
    monkeypatch.setattr(
        "tailrace.records.registry.protobuf._ProtobufReader._field", lambda *_: object().is_repeated
    )
    with pytest.raises(ConfigError, match=r"Install 6\.31"):
        decoded("protobuf", FIELDS, [value])


def test_json_loads_none_of_the_extra_and_a_missing_extra_is_named():
    program = """
import sys
sys.modules.update(dict.fromkeys(["confluent_kafka.schema_registry", "fastavro", "google.protobuf"]))
from tailrace.records.decode import Decoder
from tailrace.records.registry.outputs import Published
from tailrace.topology import parse_topology
features, labels = {"topic": "f", "fields": {"a": "number"}}, {"topic": "l", "wait": "1s"}
for name in ("json", "avro"):
    document = {"name": "t", "task": "binary", "features": features | {"format": name}, "labels": labels}
    Decoder(parse_topology(document))
    print(name)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "json\n"
    assert "pip install '.[registry]'" in result.stderr.splitlines()[-1]
