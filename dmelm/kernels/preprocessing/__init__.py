"""From tables and arrays as people have them to finite numbers."""
