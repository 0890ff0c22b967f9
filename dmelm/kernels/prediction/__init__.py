"""The mathematics of regression and classification, from a sample to a fitted predictor."""
