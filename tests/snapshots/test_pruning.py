from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from orchestrator.snapshots.catalog import latest_snapshot_times
from orchestrator.snapshots.retention import Policy, retained, take_due_snapshots
from orchestrator.snapshots.snapshot import Snapshot
from orchestrator.snapshots.take import take_snapshot

pytestmark = pytest.mark.slow

SUNDAY_EVENING = datetime(2026, 2, 22, 20).astimezone()
COUNTS = st.integers(0, 5)


def hours_before(hours):
    return Snapshot(str(hours), "coder", SUNDAY_EVENING - timedelta(hours=hours), "manual", 0)


def ids(hermes):
    return [row["id"] for row in hermes.json("snapshot", "list")]


def test_the_last_ones_and_the_last_of_each_day_and_week_stay():
    every_six_hours = [hours_before(hours) for hours in range(0, 24 * 30, 6)]

    kept = retained(every_six_hours, Policy(last=2, daily=3, weekly=3))

    assert sorted(int(snapshot.id) for snapshot in kept) == [0, 6, 24, 48, 24 * 7, 24 * 14]


@given(st.sets(st.integers(0, 2000)), st.builds(Policy, COUNTS, COUNTS, COUNTS))
def test_pruning_twice_removes_no_more_than_pruning_once(ages, policy):
    kept = retained([hours_before(hours) for hours in ages], policy)

    assert retained(list(kept), policy) == kept
    assert min(policy.last, len(ages)) <= len(kept) <= policy.last + policy.daily + policy.weekly


def test_prune_asks_has_a_dry_run_and_keeps_to_its_profile(coder):
    coder.create("coder-2")
    taken = [coder.json("snapshot", "create", name)["id"] for name in ("coder-2", "coder", "coder", "coder")]
    prune = ("snapshot", "prune", "coder", "--keep-last", 2)

    assert coder.ok(*prune, "--dry-run").stdout == f"Would remove {taken[1]}\n"
    assert "--yes" in coder.refused(*prune)
    assert ids(coder) == taken
    coder.ok(*prune, "--yes")
    assert ids(coder) == [taken[0], *taken[2:]]


def test_the_only_good_snapshot_is_never_removed(coder, make_database):
    _, good = (coder.json("snapshot", "create") for _ in range(2))
    make_database(coder.data("coder") / "state.db", corrupt=True)
    _, newest = (coder.json("snapshot", "create") for _ in range(2))

    coder.ok("snapshot", "prune", "--all", "--keep-last", 1, "--yes")
    assert ids(coder) == [good["id"], newest["id"]]

    Path(good["path"]).write_bytes(b"")
    assert "none of them is good" in coder.refused("snapshot", "prune", "--keep-last", 0, "--yes")
    assert ids(coder) == [good["id"], newest["id"]]


def test_a_schedule_takes_what_is_due_and_prunes(coder):
    coder.create("unscheduled")
    coder.settings(snapshots={"keep_last": 1, "keep_daily": 0, "keep_weekly": 0})
    coder.ok("profile", "set", "coder", "--snapshot-every", "6h")
    app, now = coder.app, datetime.now(UTC)

    assert latest_snapshot_times(app.store, app.runtime).get("coder") is None
    assert list(take_due_snapshots(app.store, app.runtime, now)) == ["coder"]
    assert take_due_snapshots(app.store, app.runtime, now + timedelta(hours=5)) == {}
    second = take_due_snapshots(app.store, app.runtime, now + timedelta(hours=7))["coder"].snapshot
    assert ids(coder) == [second.id]
    assert latest_snapshot_times(app.store, app.runtime).get("coder") == second.created

    coder.ok("profile", "set", "coder", "--snapshot-every", "off")
    assert take_due_snapshots(app.store, app.runtime, now + timedelta(days=9)) == {}


def test_a_schedule_under_five_minutes_is_refused(coder):
    assert "5 minutes or more" in coder.refused("profile", "set", "coder", "--snapshot-every", "24")


def test_a_scheduled_snapshot_that_fails_is_reported_and_not_raised(coder):
    coder.settings(snapshots={"restic_repository": "nowhere", "restic_password_file": "nothing"})
    coder.ok("profile", "set", "coder", "--snapshot-every", "daily")

    outcome = take_due_snapshots(coder.store, coder.runtime)["coder"]

    assert outcome.snapshot is None
    assert "no snapshot of 'coder' was taken" in outcome.error.what


def test_what_a_restore_threw_away_never_crowds_out_the_snapshot_that_was_wanted(coder):
    _, wanted = (coder.json("snapshot", "create")["id"] for _ in range(2))
    safety = coder.json("snapshot", "restore", "coder", "--yes")["safety_snapshot"]

    coder.ok("snapshot", "prune", "--keep-last", 1, "--yes")

    assert ids(coder) == [wanted, safety]


def test_after_a_rename_the_new_name_is_pointed_to(coder):
    coder.ok("snapshot", "create")

    coder.ok("profile", "rename", "coder", "writer")
    assert "snapshots of writer" in coder.ok("snapshot", "list", "coder").stdout
    assert "snapshots of writer" in coder.refused("snapshot", "restore", "coder")


def reasons(hermes):
    return [row["reason"] for row in hermes.json("snapshot", "list")]


def take(hermes, *whys):
    return [take_snapshot(hermes.store, hermes.runtime, "coder", why).snapshot.id for why in whys]


def test_a_schedule_neither_removes_nor_counts_snapshots_that_it_did_not_take(coder):
    coder.settings(snapshots={"keep_last": 2, "keep_daily": 0, "keep_weekly": 0})
    coder.ok("profile", "set", "coder", "--snapshot-every", "hourly")
    others = ["manual", "manual", "manual", "before-upgrade", "before-restore"]
    take(coder, "scheduled", "scheduled", *others)

    take_due_snapshots(coder.store, coder.runtime, datetime.now(UTC) + timedelta(hours=2))

    assert reasons(coder) == ["scheduled", *others, "scheduled"]


def test_a_schedule_leaves_a_file_that_it_cannot_read(coder):
    coder.settings(snapshots={"keep_last": 0, "keep_daily": 0, "keep_weekly": 0})
    coder.ok("profile", "set", "coder", "--snapshot-every", "hourly")
    Path(coder.json("snapshot", "create")["path"]).write_bytes(b"of a later release")

    take_due_snapshots(coder.store, coder.runtime, datetime.now(UTC) + timedelta(hours=2))

    assert reasons(coder) == ["unreadable", "scheduled"]


def test_prune_applies_the_counts_to_each_reason_apart(coder):
    taken = take(coder, "manual", "manual", "before-upgrade", "scheduled", "scheduled")

    coder.ok("snapshot", "prune", "--keep-last", 1, "--yes")

    assert ids(coder) == [taken[1], taken[2], taken[4]]


def test_a_schedule_that_can_no_longer_be_read_is_a_failure(coder):
    coder.ok("profile", "set", "coder", "--snapshot-every", "hourly")
    take_due_snapshots(coder.store, coder.runtime)
    (coder.root / "profiles/coder/profile.toml").write_text("port = ")

    assert "cannot be read" in take_due_snapshots(coder.store, coder.runtime)["coder"].error.what
