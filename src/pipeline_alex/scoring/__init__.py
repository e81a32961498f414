"""The arithmetic of scores, on embeddings and logits alone."""
