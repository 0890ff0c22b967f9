"""The mathematics of embedding, from patches of neighbours to the fitted map."""
