"""Follows a shell script to the commands that it would start. Nothing is executed, and no file is written."""
