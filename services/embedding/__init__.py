"""Image, text and scene-graph encoders, and the loading of trained models."""
