"""Change detection and optical flow."""
