"""Files at http and https URLs, which are only ever read."""
