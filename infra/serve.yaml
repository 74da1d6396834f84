# For a Ray cluster that you run: `serve run infra/serve.yaml` on a node, or `serve deploy` through its dashboard.
# Keys and the store's credentials come from the nodes' environment, never from this file.
proxy_location: EveryNode

http_options:
  host: 127.0.0.1  # Set LATESHARD_API_KEY on every node before you change this.
  port: 8000

controller_options:  # Bounds what the proxies hold for slow clients.
  runtime_env:
    env_vars:
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: lateshard.serving.proxy.middlewares

applications:
  - name: lateshard
    route_prefix: /
    import_path: lateshard.serving.application:build_app
    args:
      indexes: [s3://lateshard/docs]
      replicas: 1
      max_replicas: 4
