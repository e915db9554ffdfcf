"""Names that have moved. Delete this module once nothing imports it."""
