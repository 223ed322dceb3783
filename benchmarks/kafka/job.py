"""The input that every system gets: Elec2, repeated under new ids, with each label 48 rows late."""

import csv
import gzip

import orjson

PARTITIONS = 4
LABEL_DELAY_ROWS = 48
FIELDS = ["date", "day", "period", "nswprice", "nswdemand", "vicprice", "vicdemand", "transfer"]
LABEL_VALUES = {y: orjson.dumps({"label": y}) for y in (False, True)}


class Elec2:
    """Record keys and values for any row number. The key is the number."""

    def __init__(self, path):
        with gzip.open(path, "rt") as file:
            rows = list(csv.DictReader(file))
        self._features = [orjson.dumps({field: float(row[field]) for field in FIELDS}) for row in rows]
        self._labels = [row["target"] == "1" for row in rows]

    def key(self, row):
        return b"%08d" % row

    def features_value(self, row):
        return self._features[row % len(self._features)]

    def label(self, row):
        return self._labels[row % len(self._labels)]

    def label_value(self, row):
        return LABEL_VALUES[self.label(row)]
