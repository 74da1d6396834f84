"""The Python interface. Its names are imported from `lateshard` itself."""
