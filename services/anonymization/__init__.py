"""`anonymize`: detects people, selects a treatment by its residual risk, writes the files and reports."""
