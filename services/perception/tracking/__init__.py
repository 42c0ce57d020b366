"""Associating detections over time, and propagating boxes between keyframes."""
