from .catalog import (
    latest_snapshot_times as latest_snapshot_times,
    list_snapshots as list_snapshots,
    stored_files as stored_files,
    who_has_snapshots as who_has_snapshots,
)
from .encryption import Keys as Keys
from .retention import (
    Policy as Policy,
    names_to_prune as names_to_prune,
    plan_prune as plan_prune,
    remove_snapshots as remove_snapshots,
    take_due_snapshots as take_due_snapshots,
)
from .snapshot import Snapshot as Snapshot
from .take import SPECIAL_FILE as SPECIAL_FILE, Created as Created, create_snapshots as create_snapshots
from .verify import verify_snapshots as verify_snapshots
