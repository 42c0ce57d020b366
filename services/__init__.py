"""The stages of the product, as plain classes."""
