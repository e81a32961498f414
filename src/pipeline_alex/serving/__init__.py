"""Using a trained model. All that it needs is model.pt."""
