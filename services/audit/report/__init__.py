"""The output of an audit: a verdict, plots and tables, as one HTML page and as JSON."""
