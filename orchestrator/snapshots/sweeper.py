"""Removes a staging folder as soon as the process that uses it has been killed.

A restore and restic need real files, with keys in clear. The store's own sweep would leave those until some
later command stages something.
"""

import subprocess
import sys
from pathlib import Path

from orchestrator import bundled

# It gets the folder's lock once the owner, and any restic of the owner's, has ended. Taking the store's lock
# then completes a restore that was already decided, whose files must not be lost.
_PROGRAM = """
import fcntl, os, sys
_, package, root, folder = sys.argv
fcntl.flock(descriptor := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
os.close(descriptor)
if os.path.exists(folder):
    sys.path.insert(0, package)
    from pathlib import Path
    from orchestrator.files.atomic import remove_tree
    from orchestrator.store.store import Store
    with Store(root).locked():
        remove_tree(Path(folder))
"""


def sweep_if_killed(root: Path, staging: Path) -> None:
    """Start the process that waits to remove a folder from `Store.staging`. It is in a session of its own."""
    if staging.is_relative_to(root):
        program = (sys.executable, "-P", "-c", _PROGRAM, bundled.PACKAGE.parent, root, staging)
        detached = '"$@" </dev/null >/dev/null 2>&1 &'
        subprocess.run(
            ["/bin/sh", "-c", detached, "sh", *program], cwd="/", start_new_session=True, check=True
        )
