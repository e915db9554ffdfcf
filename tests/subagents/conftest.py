import pytest
import tomli_w


@pytest.fixture
def task_file(tmp_path):
    """task_file("a goal", {"goal": ..., "check": ...}, workspace=...) writes a complete task file."""

    def write(*tasks, name="tasks.toml", **top):
        tables = [{"goal": task} if isinstance(task, str) else task for task in tasks]
        content = {
            "context": "Background.",
            **top,
            "task": [{"done_when": "It is done.", **one} for one in tables],
        }
        (tmp_path / name).write_text(tomli_w.dumps(content))
        return tmp_path / name

    return write


@pytest.fixture
def coder(live, model):
    live.create("coder", model=model)
    return live
