"""A supervisor's job that keeps failing, on a clock that the test controls."""

import pytest

from driver import MODEL_KEY, plant
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError
from orchestrator.host import alerts
from orchestrator.supervisor.periodic import Job


@pytest.fixture
def play(hermes, inbox):
    """Runs a new supervisor's job every 20 s. It raises each error in turn, and works at a None."""
    hermes.settings(supervisor={"alerts": [inbox.url]})

    def run(*errors, direct=False):
        def work(app):
            if error := errors[turn]:
                raise error

        job = Job("backups", work, direct=direct, clock=lambda: 20 * turn)
        for turn in range(len(errors)):  # noqa: B007
            job.tick(hermes.app)
        if not direct:
            alerts.deliver_outbox(hermes.store)
        return inbox.about("'backups'")

    return run


@pytest.mark.parametrize(
    "error", [ImportError("moved"), HermesError("no"), OSError(28, "full"), SystemExit()]
)
def test_a_job_that_keeps_failing_alerts_once_and_again_on_recovery(play, error):
    assert play(*[error] * 10, None, None) == ["failure", "success"]


def test_a_job_that_fails_now_and_then_does_not_alert(play):
    assert play(*[KeyError(), None] * 5) == []


def test_a_job_that_fails_in_a_new_way_each_time_alerts_once(play):
    assert play(*map(ValueError, range(10))) == ["failure"]


def test_a_successor_does_not_alert_again_but_reports_the_recovery(play):
    play(*[KeyError()] * 3)

    assert play(*[KeyError()] * 3, None) == ["failure", "success"]


def test_a_lost_engine_is_left_to_the_heartbeats_alert(play):
    assert play(*[EngineUnavailable("gone")] * 10, None) == []


def test_the_job_that_empties_the_outbox_alerts_without_it(play):
    assert play(*[KeyError()] * 3, direct=True) == ["failure"]


def test_a_job_alerts_once_though_nothing_can_be_saved(hermes, play):
    plant(hermes.root, {"supervisor": "not a folder"})

    assert play(*[KeyError()] * 10, None) == ["failure", "success"]


def test_a_damaged_alert_does_not_block_the_next(hermes, inbox, play):
    alerts.post_alert(hermes.store, "earlier", "", good=True)
    alerts.waiting_alerts(hermes.store)[0].write_text("{")

    assert play(*[KeyError()] * 3) == ["failure"]


def test_a_jobs_alert_holds_no_secret(hermes, inbox, play):
    hermes.create("coder")
    hermes.append("coder", ".env", f"OPENAI_API_KEY={MODEL_KEY}")

    play(*[ValueError(f"bad key {MODEL_KEY}")] * 3)

    assert "ValueError: bad key" in inbox.alerts[0]["message"]
    assert MODEL_KEY not in inbox.alerts[0]["message"]
