"""Secrets stay out of a topology: it names them as ${NAME}, and they are read when a client is made."""

import os
import re

from tailrace.errors import ConfigError

VARIABLE = re.compile(r"\$\{(\w+)\}")


def from_environment(key: str, value: object) -> object:
    """`key` is the setting's whole path, for the message."""

    def look_up(name: re.Match[str]) -> str:
        if name[1] not in os.environ:
            raise ConfigError(f"{key}: the environment variable {name[1]} is not set.")
        return os.environ[name[1]]

    return VARIABLE.sub(look_up, value) if isinstance(value, str) else value
