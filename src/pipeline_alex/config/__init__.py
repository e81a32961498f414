"""The settings: what they are, and reading them."""
