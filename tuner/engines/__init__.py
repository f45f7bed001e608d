"""What is known of each server: a package per engine, behind the `Engine` protocol."""
