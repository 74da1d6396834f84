"""What every other folder builds on: errors, values, settings, progress, runners and the tools of kernels."""
