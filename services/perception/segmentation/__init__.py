"""Masks from boxes, with SAM."""
