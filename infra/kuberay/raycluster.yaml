# A cluster for builds, which grows on demand. It needs KubeRay 1.6, and the Secret `lateshard-store`.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: lateshard
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2  # It takes a pod for one Ray node, so a pod is replaced and never restarted.
    idleTimeoutSeconds: 300

  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # The head runs drivers, and encodes nothing.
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
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: client, containerPort: 10001}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}

  workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 16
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
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}

    # Twelve workers feed an H100, and take a CPU and 4 GiB each. A slower card needs a smaller pod.
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *pod-security
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: lateshard:gpu
              securityContext: *container-security
              envFrom: *store
              resources:
                requests: {cpu: "14", memory: 72Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "16", memory: 72Gi, nvidia.com/gpu: "1"}
