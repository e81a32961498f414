"""The command `release`: the gate, and writing the folder. `serving/release.py` reads it."""
