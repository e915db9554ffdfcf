"""Kept until its importers have changed."""

from orchestrator.gateways.egress import connect_network, may_reach, proxy_spec, proxy_variables, remove_proxy

__all__ = ["connect_network", "may_reach", "proxy_spec", "proxy_variables", "remove_proxy"]
