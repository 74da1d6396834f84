# Deployments for a Prefect work pool named `lateshard`, whose workers have lateshard installed:
#   LATESHARD_INDEX=s3://bucket/docs LATESHARD_SOURCE='s3://bucket/corpus/*.parquet' prefect deploy --all
# Prefect stores and shows parameters. Credentials, and RAY_ADDRESS, belong in the workers' environment.
name: lateshard

# The flows come from the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  pool: &pool
    name: lateshard
  # A run that comes due during another is dropped, so that runs cannot pile up.
  one_at_a_time: &one_at_a_time
    limit: 1
    collision_strategy: CANCEL_NEW
  documents: &documents
    index: "{{ $LATESHARD_INDEX }}"
    sources: ["{{ $LATESHARD_SOURCE }}"]

deployments:
  - name: hourly
    entrypoint: lateshard.flows.documents.sync
    parameters: *documents
    schedules:
      - {cron: "0 * * * *", timezone: UTC}
    concurrency_limit: *one_at_a_time
    work_pool: *pool

  - name: nightly
    entrypoint: lateshard.flows.upkeep.maintain
    parameters:
      index: "{{ $LATESHARD_INDEX }}"
    schedules:
      - {cron: "30 3 * * *", timezone: UTC}
    concurrency_limit: *one_at_a_time
    work_pool: *pool

  # It encodes every document, so it has no schedule: prefect deployment run lateshard-rebuild/on-request
  - name: on-request
    entrypoint: lateshard.flows.documents.rebuild
    parameters: *documents
    concurrency_limit: *one_at_a_time
    work_pool: *pool
