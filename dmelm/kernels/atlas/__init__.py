"""The mathematics of an atlas: clusters, markers, batch correction and votes."""
