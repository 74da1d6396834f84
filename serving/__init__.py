"""Ray Serve: deployments, HTTP routes and the search page."""
