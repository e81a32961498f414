"""Nearest neighbours, scores and their confidence intervals, in numpy."""
