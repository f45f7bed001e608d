"""The database of studies, and where their logs are kept."""
