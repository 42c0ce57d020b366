"""Readers for labelled datasets of people and objects."""
