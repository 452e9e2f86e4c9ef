"""A random forest for NVIDIA GPUs that grows the same forest on a CPU."""

from gpu_rf.analysis.displays import (
    InteractionDisplay,
    OOBCurveDisplay,
    OOBImportanceDisplay,
    OOBSearchDisplay,
    SelectionPathDisplay,
)
from gpu_rf.analysis.importance import oob_permutation_importance
from gpu_rf.analysis.interactions import interaction_strength
from gpu_rf.analysis.proximities import outlier_scores, proximities
from gpu_rf.analysis.search import OOBSearch
from gpu_rf.analysis.selection import OOBFeatureSelector
from gpu_rf.analysis.shapley import shap_values
from gpu_rf.data.parquet import ParquetTable
from gpu_rf.estimators.classifier import ExtraTreesClassifier, RandomForestClassifier
from gpu_rf.estimators.quantile import QuantileForestRegressor
from gpu_rf.estimators.regressor import ExtraTreesRegressor, RandomForestRegressor
from gpu_rf.io import migrations as _migrations
from gpu_rf.io import pickles as _pickles
from gpu_rf.io.models import load
from gpu_rf.io.pickles import _blank_instance  # noqa: F401

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "InteractionDisplay",
    "OOBCurveDisplay",
    "OOBFeatureSelector",
    "OOBImportanceDisplay",
    "OOBSearch",
    "OOBSearchDisplay",
    "ParquetTable",
    "QuantileForestRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "SelectionPathDisplay",
    "interaction_strength",
    "load",
    "oob_permutation_importance",
    "outlier_scores",
    "proximities",
    "shap_values",
]

_pickles.pickle_under(__name__, *(globals()[name] for name in __all__ if name[0].isupper()))
_migrations.offer_moved_classes()
