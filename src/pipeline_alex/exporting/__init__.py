"""`export labels`: what the corrections add to a shop's data, as that shop's import file."""
