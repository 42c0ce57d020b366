"""Training and hyperparameter search for embedders and attackers, in one process or on Ray."""
