import time

import pytest


class CpuClock:
    now_s = 1.0

    def __call__(self):
        self.now_s += 1e-6
        return self.now_s


@pytest.fixture
def cpu_clock(monkeypatch):
    """Little but `spin` moves it, so a run costs the same on a slow or a busy machine."""
    monkeypatch.setattr(time, "thread_time", CpuClock())
