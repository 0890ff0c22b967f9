"""From a map to an atlas: batches, clusters, markers, and labels for new rows."""
