"""What takes profiles, runs and the relay together: `up` and `down`, the keys, and the overview."""
