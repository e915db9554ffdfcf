import sys
from pathlib import Path

from orchestrator.supervisor.loop import supervise

supervise(Path(sys.argv[1]))
