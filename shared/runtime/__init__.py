"""Running a model on the best back end of this machine."""
