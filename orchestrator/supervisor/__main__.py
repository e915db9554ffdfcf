import logging
import sys
from pathlib import Path

from orchestrator.supervisor.loop import supervise

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
supervise(Path(sys.argv[1]))
