"""From bytes to pixels: the one decoder, for packing and for inference."""
