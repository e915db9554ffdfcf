from .adopt import adopt_profiles as adopt_profiles
from .arrival import Imported as Imported
from .export import (
    Contents as Contents,
    Exported as Exported,
    export_all_profiles as export_all_profiles,
    export_profile as export_profile,
)
from .importing import import_archive as import_archive
from .restore import restore_snapshot as restore_snapshot
from .store_snapshots import (
    StoreSnapshot as StoreSnapshot,
    restore_store as restore_store,
    snapshot_store as snapshot_store,
)
from .undelete import undelete_profile as undelete_profile
from .upgrade import upgrade_profiles as upgrade_profiles
