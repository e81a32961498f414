"""Encoders, and the network that joins them to a head: pixels in, features out."""
