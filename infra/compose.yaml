# Ray, Prefect and S3 on one machine. No secret has a default: docs/guides/deploying.md shows how to make them.
name: lateshard

x-image: &image
  image: lateshard:cpu
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-store: &store
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in infra/.env}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-node: &node
  <<: *store
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in infra/.env}

x-driver: &driver
  <<: *image
  environment:
    <<: *node
    RAY_ADDRESS: ray://ray-head:10001
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: lateshard:${PREFECT_PASSWORD:?set it in infra/.env}
  volumes:
    - cache:/home/lateshard/.cache
    - ./prefect.yaml:/home/lateshard/prefect.yaml:ro
  depends_on:
    bucket: {condition: service_completed_successfully}
    prefect: {condition: service_healthy}
    ray-worker: {condition: service_healthy}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for keys, so the others stay on the container's loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
      -master.volumeSizeLimitMB=1024 -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: *store
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    restart: unless-stopped

  bucket:
    <<: *image
    command:
      - python
      - -c
      - |
        import time, s3fs
        for left in reversed(range(60)):  # until the server has started
            try:
                s3fs.S3FileSystem().makedirs("lateshard", exist_ok=True)
                break
            except Exception:
                if not left:
                    raise
                time.sleep(2)
    environment: *store
    depends_on: [s3]

  prefect:
    <<: *image
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_API_AUTH_STRING: lateshard:${PREFECT_PASSWORD:?set it in infra/.env}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_UI_STATIC_DIRECTORY: /home/lateshard/.prefect/ui
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/lateshard/.prefect"]
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:4200/api/health
      interval: 5s
      start_period: 2m
    restart: unless-stopped

  prefect-worker:
    <<: *driver
    command: prefect worker start --pool lateshard --type process
    restart: unless-stopped

  ray-head:
    <<: *image
    command: ray start --head --block --num-cpus=0 --dashboard-host=0.0.0.0 --object-store-memory=268435456
    environment: *node
    shm_size: 512m
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: ray health-check
      interval: 30s
      start_period: 2m
    restart: unless-stopped

  ray-worker:
    <<: *image
    command: ray start --block --address=ray-head:6379 --object-store-memory=268435456
    environment: *node
    shm_size: 512m
    volumes: ["cache:/home/lateshard/.cache"]
    depends_on:
      ray-head: {condition: service_healthy}
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:52365/api/local_raylet_healthz
      interval: 5s
      start_period: 2m
    restart: unless-stopped

  # For `docker compose run --rm cli lateshard ...`
  cli:
    <<: *driver
    profiles: [cli]

  # Start it once the index exists. It runs a Ray of its own, so that a build cannot starve it of CPUs.
  search:
    <<: *image
    profiles: [search]
    command: lateshard serve ${LATESHARD_INDEX:-s3://lateshard/docs} --host 0.0.0.0 --port 8000
    environment:
      <<: *store
      LATESHARD_API_KEY: ${LATESHARD_API_KEY:?set it in infra/.env}
    shm_size: 512m
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["cache:/home/lateshard/.cache"]
    depends_on:
      bucket: {condition: service_completed_successfully}
    restart: unless-stopped

volumes:
  cache:
  prefect:
  s3:
