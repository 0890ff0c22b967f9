"""Settings, workflows, and jobs from files to files."""
