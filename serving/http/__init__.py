"""The HTTP interface: routes, guards and the search page, as a plain ASGI app. It imports no Ray."""
