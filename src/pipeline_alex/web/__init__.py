"""Pages and routes. `site` holds all that they share; each other command brings its routes."""
