"""The read-only status page, the metrics, and the console."""
