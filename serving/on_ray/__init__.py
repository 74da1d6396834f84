"""Ray Serve: the deployments, their replicas, and how those reach each other."""
