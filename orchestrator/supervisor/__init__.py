"""The one host process of a store. `up` starts it, and agents outlive it."""
