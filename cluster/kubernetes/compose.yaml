# DATA=/path/to/folder docker compose run --rm driver
# The network is internal and no port is published, so only these containers reach the scheduler.
x-dmelm: &dmelm
  image: dmelm
  build: {context: ../.., dockerfile: cluster/kubernetes/Dockerfile}
  networks: [cluster]
  volumes: ["${DATA:-.}:/data"]

services:
  scheduler:
    <<: *dmelm
    command: [dask, scheduler, --dashboard-address, "127.0.0.1:8787"]
  worker:
    <<: *dmelm
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 2GB]
    depends_on: [scheduler]
    deploy: {replicas: 2}
  driver:
    <<: *dmelm
    command: [dmelm, run, workflow.toml, --scheduler, "tcp://scheduler:8786"]
    depends_on: [worker]

networks:
  cluster: {internal: true}
