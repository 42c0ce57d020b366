"""Object and person detectors."""
