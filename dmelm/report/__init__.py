"""Pages and pictures, from plain results."""
