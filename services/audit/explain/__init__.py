"""Explanations of an attack: the attributes, body regions and images that identify people."""
