"""The batches: writing, auditing and reading them. Nothing here imports torch."""
