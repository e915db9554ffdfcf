"""Tasks done by throw-away agents, under the machine's cap."""
