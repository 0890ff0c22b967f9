#!/usr/bin/env bash
# Starts this host's part of a cluster with mutual TLS. Further arguments go to dask.
#   start.sh scheduler CERTIFICATES THIS_HOST
#   start.sh worker CERTIFICATES THIS_HOST SCHEDULER_HOST --nworkers 8 --memory-limit 4GB
set -euo pipefail
role="${1:?scheduler or worker}" certificates="${2:?the certificates folder}" host="${3:?this host}"
shift 3

# Certificates alone do not turn encryption on, and plain TCP runs any code that it is sent.
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
common=(
  --protocol tls --host "$host" --dashboard-address 127.0.0.1:0 --preload dmelm.cli.tls
  --tls-ca-file "$certificates/ca.pem"
  --tls-cert "$certificates/$role.pem" --tls-key "$certificates/$role.key"
)
if [ "$role" = scheduler ]; then
  exec dask scheduler --port 8786 "${common[@]}" "$@"
fi
exec dask worker "tls://${1:?the scheduler host}:8786" --nthreads 1 "${common[@]}" "${@:2}"
