"""Choose, fit and tune: the one training loop and all that feeds it."""
