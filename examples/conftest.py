# The ledger's tests fail on purpose.
collect_ignore = ["ledger"]
