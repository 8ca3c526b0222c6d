# From this directory:
#   prefect work-pool create emseg --type process
#   prefect deploy --all
#   prefect worker start --pool emseg
# docs/scheduling.md explains the parameters, and `emseg schedule`, which does all this in one command.
name: emseg

# emseg is installed where the worker runs, so there is no code to fetch. Each run starts in an empty directory, where
# no flows.py or tasks.py of yours can shadow emseg's packages, and then changes its working directory to `folder`.
pull: []

definitions:
  work_pool: &work_pool
    name: emseg
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
  parameters: &parameters
    folder: "{{ $PWD }}"
    input: data/customers.csv
    config: data/customers.yaml
    out: out
    # The time zone of the schedule and of the default as-of.
    timezone: &timezone UTC
    # Only a transient I/O error is retried. Invalid input and a failed gate are not.
    retries: 2
    retry_delay_seconds: 60

deployments:
  - name: nightly
    description: Fit the segments and publish them.
    entrypoint: flows.prefect_flows.segment
    parameters: *parameters
    schedules:
      - cron: "0 2 * * *"
        timezone: *timezone
    concurrency_limit: 1
    work_pool: *work_pool

  - name: on-demand
    description: Assign rows to the published segments.
    entrypoint: flows.prefect_flows.score
    parameters:
      <<: *parameters
      to: out/scores/{as_of}.parquet
    concurrency_limit: 1
    work_pool: *work_pool
