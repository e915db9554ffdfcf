"""The engine protocol on a Kubernetes namespace. Only `api` and `streams` need the client library."""
