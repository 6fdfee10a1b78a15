"""The estimators of co-expression, by the name that users pass as `method`."""

from .cscore.estimator import CSCORE
from .rank.estimator import RANK

ESTIMATORS = {each.name: each for each in (CSCORE, RANK)}
