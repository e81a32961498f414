"""Making a project: looking at the images, suggesting settings, and writing the folder."""
