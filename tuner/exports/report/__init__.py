"""report.html, and the index of all studies."""
