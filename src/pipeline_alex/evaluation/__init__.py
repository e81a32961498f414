"""Scoring a trained model, and the report."""
