"""The annotation files of a dataset, which are kept and renamed with their images."""
