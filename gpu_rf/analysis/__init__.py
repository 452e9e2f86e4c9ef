"""Tools that explain a forest: importance, selection, interactions, SHAP, proximities, plots."""
