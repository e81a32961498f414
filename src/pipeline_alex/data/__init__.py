"""Images on disk and in batches. Nothing here imports torch."""
