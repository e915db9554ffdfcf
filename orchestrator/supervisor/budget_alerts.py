"""One alert when a profile's budget reaches 80%, and one when it is spent."""

from orchestrator.errors import command
from orchestrator.fleet.incidents import note_told, was_told
from orchestrator.profiles.store import Store
from orchestrator.relay.usage import standings
from orchestrator.supervisor.alarm import tell


def watch_budgets(store: Store) -> None:
    for name, found in store.survey(lambda profile: standings(store, profile)).items():
        for standing in found:
            stages = {"low": standing.is_low, "spent": standing.is_spent}
            subjects = {
                f"{name}.budget-{standing.period}-{stage}": reached for stage, reached in stages.items()
            }
            if any(reached and not was_told(store, subject) for subject, reached in subjects.items()):
                fix = command(f"budget {name} --{standing.period} AMOUNT")
                title = (
                    f"The {standing.period} budget of '{name}' is {'spent' if standing.is_spent else 'low'}"
                )
                tell(store, title, f"It has used {standing.figures}. To raise it: {fix}", good=False)
            for subject, reached in subjects.items():
                note_told(store, subject, reached)
