"""The `dmelm` command: arguments, progress, messages and the cluster."""
