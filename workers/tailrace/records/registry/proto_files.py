"""Makes Protobuf's descriptors from what a registry holds: a compiled file in Base64, or .proto text."""

import base64
import functools
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from confluent_kafka.schema_registry.common import protobuf as confluent
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet

from tailrace.errors import TryLater
from tailrace.records.registry.client import Stored, extra

extra("grpc_tools")

_ROOT = "tailrace-schema.proto"

# Java's serializers long spelled a map as a message with this option, which protoc refuses to be given.
# A reserved name stands in for it while the text is compiled.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\s*=\s*true\s*;")
_MAP_MARK = "tailrace_map_entry"


@functools.lru_cache(maxsize=1_000)
def file_of(schema: Stored) -> FileDescriptor:
    files = dict(_built_in())
    for name, text in [*schema.references, (_ROOT, schema.text)]:
        if name not in files:
            try:
                files[name] = FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
            except ValueError:
                files[name] = _compiled(text, files)
            files[name].name = name
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(name: str) -> None:
        if name not in files:
            raise ValueError(f"it imports {name}, and lists no reference to it")
        if name not in added:
            added.add(name)
            for needed in files[name].dependency:
                add(needed)
            pool.Add(files[name])

    add(_ROOT)
    return pool.FindFileByName(_ROOT)


def _compiled(text: str, files: dict[str, FileDescriptorProto]) -> FileDescriptorProto:
    """protoc finds imports only among `files` and in a folder that holds nothing else."""
    with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
        source = Path(folder, "source")
        known = Path(folder, "known")
        made = Path(folder, "made")
        source.mkdir()
        (source / _ROOT).write_text(_MAP_ENTRY.sub(f'reserved "{_MAP_MARK}";', text), encoding="utf-8")
        known.write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        options = ["--proto_path=.", f"--descriptor_set_in={known}", f"--descriptor_set_out={made}", _ROOT]
        # In a process of its own, since it writes to our standard error and can crash.
        program = "import sys, grpc_tools.protoc as p; sys.exit(p.main(sys.argv))"
        result = subprocess.run(
            [sys.executable, "-c", program, *options],
            cwd=source,
            capture_output=True,
            text=True,
            errors="replace",
            start_new_session=True,  # A Ctrl-C for the worker must not look like a broken schema.
        )
        if -result.returncode in (signal.SIGTERM, signal.SIGKILL):
            raise TryLater("protoc was killed while it compiled a schema.")
        if result.returncode:
            raise ValueError(result.stderr.strip().partition("\n")[0] or "protoc failed")
        file = FileDescriptorSet.FromString(made.read_bytes()).file[0]
    _restore_maps(file.message_type)
    return file


def _restore_maps(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        if _MAP_MARK in message.reserved_name:
            message.reserved_name.remove(_MAP_MARK)
            message.options.map_entry = True
        _restore_maps(message.nested_type)


@functools.cache
def _built_in() -> dict[str, FileDescriptorProto]:
    """Google's and Confluent's own files. Registries take them for granted, and list no reference."""
    modules = [module for name, module in vars(confluent).items() if name.endswith("_pb2")]
    files = [FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in modules]
    return {file.name: file for file in files}
