"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.review import OpenTask

add_comment = OpenTask.add_comment
remove_comment = OpenTask.remove_comment
finish_review = OpenTask.finish_review
