"""Hoeffding trees and adaptive random forests, for classes and numbers."""

from tailrace.learners.trees.estimators import (
    ForestClassifier,
    ForestRegressor,
    HoeffdingTreeClassifier,
    HoeffdingTreeRegressor,
)

__all__ = ["ForestClassifier", "ForestRegressor", "HoeffdingTreeClassifier", "HoeffdingTreeRegressor"]
