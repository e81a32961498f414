"""What the images are: layouts, labels, corrections and splits. Nothing here imports torch."""
