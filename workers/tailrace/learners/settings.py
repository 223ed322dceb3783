"""Checks settings where the user gives them: kernels trust their sizes, and check no index."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from types import NoneType
from typing import Any, TypeVar, dataclass_transform, get_args

_Estimator = TypeVar("_Estimator")


@dataclass_transform(eq_default=False)
def with_settings(cls: type[_Estimator]) -> type[_Estimator]:
    """Give an estimator a constructor that takes its annotated attributes, and checks each `setting`."""
    return dataclass(eq=False, repr=False)(cls)


def setting(default: object, check: Callable[..., object], *bounds: float) -> Any:
    """A field that must pass one of the checks below. It may also be None if its type says so."""
    return field(default=default, metadata={"check": check, "bounds": bounds})


def check_settings(owner: Any) -> None:
    for each in fields(owner):
        value = getattr(owner, each.name)
        if "check" in each.metadata and not (value is None and NoneType in get_args(each.type)):
            setattr(owner, each.name, each.metadata["check"](each.name, value, *each.metadata["bounds"]))


def whole(name: str, value: int, lowest: int, highest: int) -> int:
    """Return a setting that must be a whole number in a range.

    >>> whole("window", 0, 1, 100)
    Traceback (most recent call last):
    ValueError: window must be a whole number from 1 to 100, not 0.
    """
    given: object = value
    if isinstance(given, bool) or not isinstance(given, Integral) or not lowest <= value <= highest:
        raise ValueError(f"{name} must be a whole number from {lowest:,} to {highest:,}, not {value!r}.")
    return int(value)


def positive(name: str, value: float, highest: float) -> float:
    given: object = value
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 < value <= highest:
        raise ValueError(f"{name} must be a number above 0 and at most {highest:g}, not {value!r}.")
    return float(value)


def positive_or_zero(name: str, value: float, highest: float) -> float:
    return value if value == 0 else positive(name, value, highest)


def between(name: str, value: float, lowest: float, highest: float) -> float:
    given: object = value
    if isinstance(given, bool) or not isinstance(given, Real) or not lowest <= value <= highest:
        raise ValueError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}.")
    return float(value)


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, not {value!r}.")
    return value
