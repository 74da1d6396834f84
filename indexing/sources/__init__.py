"""Documents: reading them from sources, staging them and cutting them into chunks."""
