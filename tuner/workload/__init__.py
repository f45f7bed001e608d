"""What is sent: prompt files, traces and made-up requests."""
