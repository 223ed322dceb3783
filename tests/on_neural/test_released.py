"""What a release stored of networks goes on as it did. `write_recordings` and `released` made the files."""

import lzma
import pickle
from itertools import islice
from pathlib import Path

import pytest

from tailrace.packing import unpack
from tests.learners import released
from tests.state.recording import differences, go_on, opened

RECORDINGS = sorted(Path(__file__).with_name("recordings").glob("*.xz"))
PICKLES = released.stored("neural")


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_a_worker_goes_on_from_a_releases_journal_through_a_new_snapshot(path):
    recording = unpack(lzma.decompress(path.read_bytes()))
    run = opened(recording)
    run.commit()
    run.write_snapshot()
    run.restore()
    assert run.state.partition.lost == {}
    assert list(islice(differences(recording["outputs"], go_on(run)), 10)) == []


@pytest.mark.parametrize("name", PICKLES)
def test_a_releases_pickle_goes_on_as_it_did_and_is_saved_again_without_our_classes(name):
    again = pickle.dumps(pickle.loads(PICKLES[name]["pickle"]))
    assert released.ours_named_in(again) == {"tailrace.learners.unpickled"}
    released.assert_goes_on(pickle.loads(again), PICKLES[name])
