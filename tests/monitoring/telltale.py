"""Code that quotes the records that it is given, in every way that it can."""

import time
import warnings

from tests.models import Counting


class Model(Counting):
    def predict_proba_one(self, x):
        warnings.warn(f"never seen: {x}", stacklevel=1)
        raise ValueError(f"cannot take {x}")


def crash(encoder, outputs, prediction_partitions):
    try:
        raise KeyError(outputs.predictions.ids)
    except KeyError as error:
        raise RuntimeError(outputs.features) from error


def hang(*records):
    time.sleep(3_600)
