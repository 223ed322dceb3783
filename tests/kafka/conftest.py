import pytest

from tests.kafka.cluster import Job


@pytest.fixture
def job(kafka, tmp_path):
    job = Job(kafka, tmp_path)
    yield job
    job.close()
