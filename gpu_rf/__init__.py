"""A random forest for NVIDIA GPUs that grows the same forest on a CPU."""

from gpu_rf.analysis.displays import (
    InteractionDisplay,
    OOBCurveDisplay,
    OOBImportanceDisplay,
    SelectionPathDisplay,
)
from gpu_rf.analysis.importance import oob_permutation_importance
from gpu_rf.analysis.interactions import interaction_strength
from gpu_rf.analysis.proximities import outlier_scores, proximities
from gpu_rf.analysis.selection import OOBFeatureSelector
from gpu_rf.analysis.shapley import shap_values
from gpu_rf.data.parquet import ParquetTable
from gpu_rf.estimators.classifier import ExtraTreesClassifier, RandomForestClassifier
from gpu_rf.estimators.quantile import QuantileForestRegressor
from gpu_rf.estimators.regressor import ExtraTreesRegressor, RandomForestRegressor
from gpu_rf.io.models import load

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "InteractionDisplay",
    "OOBCurveDisplay",
    "OOBFeatureSelector",
    "OOBImportanceDisplay",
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
