"""Re-identification audits of datasets, scene graphs, models and stores."""
