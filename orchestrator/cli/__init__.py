"""The command line. Each command parses, calls one function and prints; nothing else prints."""
