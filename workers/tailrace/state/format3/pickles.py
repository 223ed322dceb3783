"""Format 3 kept River's version once for a whole snapshot. Now each pickle carries its own libraries'."""

import pickletools
from typing import Any


def with_libraries(data: Any, river_version: str) -> Any:
    """Return a copy of a state, in which each dict that has a `pickle` also has `libraries` and no `version`.

    Nothing is unpickled. A library whose version format 3 did not record is left out, and so goes unchecked.
    """
    if isinstance(data, list | tuple):
        return [with_libraries(item, river_version) for item in data]
    if not isinstance(data, dict):
        return data
    if not isinstance(data.get("pickle"), bytes):
        return {key: with_libraries(value, river_version) for key, value in data.items()}

    packages = {module.partition(".")[0] for module in modules_named(data["pickle"])}
    libraries = {}
    # Imported models and drift detectors have no version of their own, and went by River's.
    if "river" in packages or "version" not in data:
        libraries["river"] = river_version
    if "sklearn" in packages and "version" in data:
        libraries["scikit-learn"] = data["version"]
    others = {key: value for key, value in data.items() if key != "version"}
    return others | {"libraries": libraries}


def modules_named(data: bytes) -> set[str]:
    """The modules of the globals in a pickle of protocol 4 or later. One that is broken names none."""
    modules = set()
    memo: list[Any] = []
    previous = latest = None
    try:
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name == "MEMOIZE":
                memo.append(latest)
            elif opcode.name != "FRAME":
                if opcode.name == "STACK_GLOBAL":
                    modules.add(str(previous))  # The module and then the name were pushed just before.
                previous = latest
                is_repeat = opcode.name in ("BINGET", "LONG_BINGET")
                latest = memo[argument] if is_repeat and isinstance(argument, int) else argument
    except (ValueError, IndexError):
        return set()
    return modules
