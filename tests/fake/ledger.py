"""Writes the relay's ledger, since the fake engine runs no relay."""

import time

from images.relay.ledger_writer import LedgerWriter
from orchestrator.files.atomic import make_private_folder
from orchestrator.relay.keyring import ledger_dir
from orchestrator.relay.ledger import Entry, Spender, Tokens
from orchestrator.relay.standings import today
from orchestrator.store.identity import id_of


def record_relayed(hermes, name, tokens, run=None, task=None, *, dollars=0.5):
    """Record one call of a profile today, as the relay does."""
    store = hermes.store
    spender = Spender(id_of(store.profile(name)), name, run, task)
    entry = Entry(str(time.time()), str(today()), spender, "gpt-4o", Tokens(tokens), dollars, estimated=False)
    LedgerWriter(make_private_folder(ledger_dir(store))).write(entry)
