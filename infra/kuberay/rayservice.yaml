# Search, on a cluster of its own. It needs KubeRay 1.6, and the Secrets `lateshard-store` and `lateshard-keys`.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: lateshard-search
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0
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
          replicas: 2
          max_replicas: 8

  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2  # It takes a pod for one Ray node, so a pod is replaced and never restarted.

    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # Replicas run on the workers.
      template:
        spec:
          restartPolicy: Never
          securityContext: &pod-security
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-head
              image: lateshard:cpu
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              envFrom: &store
                - secretRef: {name: lateshard-store}
              env: &keys
                - {name: RAY_worker_niceness, value: "0"}  # or other work on the node delays searches
                # No pod starts without this key. Writes stay off unless the Secret has the second.
                - name: LATESHARD_API_KEY
                  valueFrom:
                    secretKeyRef: {name: lateshard-keys, key: api-key}
                - name: LATESHARD_WRITE_KEY
                  valueFrom:
                    secretKeyRef: {name: lateshard-keys, key: write-key, optional: true}
                - name: LATESHARD_TOKEN_SECRET
                  valueFrom:
                    secretKeyRef: {name: lateshard-keys, key: token-secret, optional: true}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}

    workerGroupSpecs:
      - groupName: search
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *pod-security
            containers:
              - name: ray-worker
                image: lateshard:cpu
                securityContext: *container-security
                envFrom: *store
                env: *keys
                ports:
                  - {name: serve, containerPort: 8000}
                resources:
                  requests: {cpu: "4", memory: 12Gi}
                  limits: {cpu: "4", memory: 12Gi}
