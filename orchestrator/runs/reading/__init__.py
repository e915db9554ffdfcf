"""Reads a task's work a part at a time, for a reviewer: its patch, its logs, and the comments on it."""
