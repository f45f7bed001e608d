"""The sentences, tables and pages that people read."""
