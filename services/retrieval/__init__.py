"""Searching a store: queries, ranking, previews and exports."""
