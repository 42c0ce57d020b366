"""Choosing the frames and regions on which the detector runs."""
