"""All that we know about Hermes Agent: its files, variables, platforms and providers."""
