"""Mistakes that a user can put right. The command line prints these without a traceback."""


class TailraceError(Exception):
    """A failure whose message names the cause and the way out."""


class ConfigError(TailraceError):
    """The topology, an option or the environment is wrong."""


class DataError(TailraceError):
    """A file cannot be read as the topology describes it."""


class ClusterError(TailraceError):
    """Kafka cannot be reached, or its topics and offsets are not as the worker needs them."""


class StateError(TailraceError):
    """Stored state cannot be trusted or resumed. The worker stops; it never starts afresh."""
