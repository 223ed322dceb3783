"""Where a record belongs in time, for the merge of two topics. No single record moves time.

A record's rank is usually its own time. A time that jumps ahead is checked against the records after it.
The time that is believed of a record is the earlier of its own and its rank.
"""

from tailrace.compiled import Ints, helper, kernel
from tailrace.records.blocks import NO_TIME

LOOK_AHEAD = 128
"""A run of wrong times is found if it is well under this long."""
FEWEST_WITNESSES = 2
"""One record that goes back may itself be the odd one."""
TRUSTED_JUMPS_MS = (1_000, 60_000)
FOLLOWERS_PER_WITNESS = 4
"""A jump is real only if nearly all the next records follow it."""
SHUFFLE_SAMPLE, SHUFFLED_DESCENTS = 32, 2
"""In no order, every sixth time goes back from one that went back. Two clocks that differ never do that."""


def trusted_jump_ms(wait_ms: int) -> int:
    """A jump this small is believed without a look at what follows: a tenth of the wait, within bounds."""
    shortest_ms, longest_ms = TRUSTED_JUMPS_MS
    return min(max(wait_ms // 10, shortest_ms), longest_ms)


@kernel
def ranked(times_ms: Ints, latest_ms: int, jump_ms: int, are_labels: bool, is_whole: bool) -> Ints:
    """`latest_ms` is the latest time believed before these.

    The times are whole if no more can be read now. Otherwise the result stops before a jump that too few
    of them follow.
    """
    ranks_ms = times_ms.copy()
    for i in range(len(times_ms)):
        if times_ms[i] > latest_ms + jump_ms:
            if not is_whole and i + LOOK_AHEAD >= len(times_ms):
                return ranks_ms[:i]
            window_ms = times_ms[i : i + 1 + LOOK_AHEAD]
            batch_ms = window_ms[: _length_of_disorder(window_ms, latest_ms, jump_ms)]
            if are_labels and _is_shuffled(batch_ms, latest_ms, jump_ms):
                # Such a batch was written after its latest label. Spread out, it would pass for a loss.
                ranks_ms[i] = batch_ms.max()
            else:
                ranks_ms[i] = _rank_of_jump(window_ms, latest_ms, jump_ms)
        latest_ms = max(latest_ms, min(times_ms[i], ranks_ms[i]))
    return ranks_ms


@helper
def _is_news(time_ms: int, latest_ms: int, jump_ms: int) -> bool:
    """A record from before the latest time is late or sent again, and says nothing about now."""
    return time_ms != NO_TIME and time_ms >= latest_ms - jump_ms


@helper
def _length_of_disorder(times_ms: Ints, latest_ms: int, jump_ms: int) -> int:
    """How many of the times belong with the first, since later ones keep going back behind it or them."""
    length, highest_ms, batch_ms = 1, times_ms[0], times_ms[0]
    for i in range(1, len(times_ms)):
        if i > length + SHUFFLE_SAMPLE:
            break
        highest_ms = max(highest_ms, times_ms[i])
        if _is_news(times_ms[i], latest_ms, jump_ms) and times_ms[i] < batch_ms - jump_ms:
            length, batch_ms = i + 1, highest_ms
    return length


@helper
def _is_shuffled(times_ms: Ints, latest_ms: int, jump_ms: int) -> bool:
    descents, went_back = 0, False
    for i in range(1, min(len(times_ms), SHUFFLE_SAMPLE + 1)):
        goes_back = _is_news(times_ms[i], latest_ms, jump_ms) and times_ms[i] < times_ms[i - 1] - jump_ms
        descents += goes_back and went_back
        went_back = goes_back
    return descents >= SHUFFLED_DESCENTS


@helper
def _rank_of_jump(times_ms: Ints, latest_ms: int, jump_ms: int) -> int:
    """The first time, unless too many of the next ones stay behind. Then it is the first of those."""
    own_ms: int = times_ms[0]
    halfway_ms = own_ms - jump_ms if latest_ms == NO_TIME else (latest_ms + own_ms) // 2
    ahead, behind, first_behind_ms = 0, 0, NO_TIME
    for time_ms in times_ms[1:]:
        if time_ms >= halfway_ms:
            ahead += 1
        elif _is_news(time_ms, latest_ms, jump_ms):
            first_behind_ms = first_behind_ms if behind else time_ms
            behind += 1
            if FOLLOWERS_PER_WITNESS * behind > ahead and behind >= FEWEST_WITNESSES:
                return first_behind_ms
    return own_ms
