"""The `lateshard` command."""
