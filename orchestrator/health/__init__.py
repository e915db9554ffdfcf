"""Keeps profiles well: doctor, incidents and alerts, service units, and the status page."""
