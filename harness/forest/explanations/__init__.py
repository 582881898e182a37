"""Explanations of a forest: importance, minimal depth, partial dependence, SHAP values, proximity, error curves."""
