"""Models that misbehave on purpose."""

import itertools
import math
import random
import threading
import time

from river import base


class Counting(base.Classifier):
    """Its probability is a thousandth of the number of labels that it has learned."""

    def __init__(self):
        self.learned = 0

    def learn_one(self, x, y):
        self.learned += 1

    def predict_proba_one(self, x):
        chance = min(self.learned / 1000, 1)
        return {False: 1 - chance, True: chance}


class Slow(Counting):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def predict_proba_one(self, x):
        time.sleep(self.seconds)
        return super().predict_proba_one(x)


class Hangs(Counting):
    """It never answers a row whose `a` is `at`."""

    def __init__(self, at):
        super().__init__()
        self.at = at

    def predict_proba_one(self, x):
        while x.get("a") == self.at:
            time.sleep(1)
        return super().predict_proba_one(x)


class HangsIn(Counting):
    """It hangs `how` (loop, lock or native) on a row whose `a` is `at`, in `call` (predict or learn).

    The row on which a pickle is tried has 1 for every number. With `once_learned`, a fresh model never hangs.
    """

    released = threading.Event()
    is_armed = True

    def __init__(self, call="predict", how="lock", at=7, once_learned=False):
        super().__init__()
        self.call, self.how, self.at, self.once_learned = call, how, at, once_learned

    def _hang_if_due(self, call, x):
        is_due = self.is_armed and (call, x.get("a")) == (self.call, self.at)
        if not is_due or (self.once_learned and not self.learned):
            return
        if self.how == "lock":
            self.released.wait()
        elif self.how == "native":
            sum(itertools.count())  # It never lets go of the interpreter's lock.
        while self.how == "loop":
            pass

    def learn_one(self, x, y):
        self._hang_if_due("learn", x)
        super().learn_one(x, y)

    def predict_proba_one(self, x):
        self._hang_if_due("predict", x)
        return super().predict_proba_one(x)


class Dawdles(Counting):
    """Unlike `Slow`, it takes real time where the clock is simulated: `a` seconds for a row."""

    def predict_proba_one(self, x):
        threading.Event().wait(0 if x["a"] == 1 else x["a"])
        return super().predict_proba_one(x)


class Heavy(Counting):
    def __init__(self, megabytes):
        super().__init__()
        self.megabytes = megabytes
        self.ballast = random.Random(0).randbytes(megabytes * 2**20)


class Unpicklable(Counting):
    def learn_one(self, x, y):
        super().learn_one(x, y)
        self.callback = lambda: None


class RaisesOnce(Counting):
    def __init__(self, at):
        super().__init__()
        self.at = at

    def learn_one(self, x, y):
        super().learn_one(x, y)
        if self.learned == self.at:
            raise ValueError("a bad update")


class GoesBad(Counting):
    """Answers NaN from some label on."""

    def __init__(self, after):
        super().__init__()
        self.after = after

    def predict_proba_one(self, x):
        return {False: 0.5, True: math.nan} if self.learned >= self.after else super().predict_proba_one(x)


class Unseeded(Counting):
    def predict_proba_one(self, x):
        chance = random.SystemRandom().random()
        return {False: 1 - chance, True: chance}


class Constant(base.Regressor):
    def __init__(self, value=0.0):
        self.value = value

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return self.value


class Recording(Counting):
    """Keeps what it was given, and then spoils it."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def learn_one(self, x, y):
        self.calls.append(("learn", dict(x), y))
        x.clear()

    def predict_proba_one(self, x):
        self.calls.append(("predict", dict(x)))
        x.clear()
        return {}


class NoChances(base.Classifier):
    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return True


class SignTally(base.Classifier):
    """Counts labels by the sign of one field, and never forgets."""

    def __init__(self):
        self.counts = {sign: {False: 1, True: 1} for sign in (False, True)}

    def learn_one(self, x, y):
        self.counts[x["a"] > 0][y] += 1

    def predict_proba_one(self, x):
        return dict(self.counts[x["a"] > 0])


class KnowsTheChances(Counting):
    def predict_proba_one(self, x):
        chance = 1 / (1 + math.exp(-2 * x["a"]))
        return {False: 1 - chance, True: chance}
