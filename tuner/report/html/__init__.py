"""report.html, the index of all studies, and the page of `tuner compare`."""
