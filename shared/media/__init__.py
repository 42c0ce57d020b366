"""Finding and reading videos and photos."""
