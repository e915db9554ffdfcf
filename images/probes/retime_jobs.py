"""Sets the next run of the named jobs by the wall clock, under the agent's own lock on its job list.

It runs as `python -c SOURCE ID...` in a profile's container.
"""

import sys
from datetime import datetime

from cron import jobs


def retime(job_id: str) -> None:
    now, job = jobs._hermes_now(), jobs.get_job(job_id)
    if job and job["enabled"] and datetime.fromisoformat(job["next_run_at"]) > now:
        wall = jobs.croniter(job["schedule"]["expr"], now.replace(tzinfo=None)).get_next(datetime)
        jobs.update_job(job_id, {"next_run_at": wall.replace(tzinfo=now.tzinfo).isoformat()})


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        retime(argument)
