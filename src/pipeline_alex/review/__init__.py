"""From a model's proposals to a person's answers."""
