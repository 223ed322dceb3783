from tests.kafka.conftest import job

__all__ = ["job"]
