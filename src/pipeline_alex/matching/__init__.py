"""From embeddings to decisions about items: re-ranking, open-set assignment and grouping.

Training fits these, and serving applies them. All is in numpy.
"""
