"""Fitted models as ONNX graphs, which repeat their arithmetic in float64."""
