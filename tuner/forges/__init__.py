"""GitHub and GitLab, as a CI job sees them: a comment to keep up to date, and a change to propose."""
