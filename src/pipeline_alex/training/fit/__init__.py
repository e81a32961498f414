"""Choosing views of frozen encoders, and solving for the head on them."""
