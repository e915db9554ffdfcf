"""Container engines behind one small protocol."""
