"""Keys, budgets and usage. The relay itself is images/relay, which also runs ledger, budgets and prices."""
