"""An upgrade of hermesctl alone restarts no profile. The digest here was computed by the first release."""

from pathlib import Path, PurePosixPath

from driver import plant
from orchestrator.engines.spec import ContainerSpec, Mount, Network, Port, Resources
from orchestrator.gateways import first_release

LABELS = {"hermesctl.profile": "coder"}
SETTINGS = {"config.yaml": "terminal: {}\n", ".env": "TERMINAL_ENV=local\n"}


def test_the_label_of_the_first_release_is_reproduced_from_a_spec_of_today():
    spec = ContainerSpec(
        name="hermesctl-1-coder",
        image="hermesctl-agent:0.19.0",
        command=("/opt/hermes/bin/hermes", "gateway", "run"),
        user="1000:1000",
        resources=Resources(2**30, 2.0, 512),
        labels=LABELS,
        env={"HERMES_HOME": "/data", "HOME": "/tmp", "TZ": "UTC", "NEW": "1", "HTTP_PROXY": "http://proxy"},
        mounts=(Mount(Path("/store/data"), PurePosixPath("/data"), writable=True, owned=True),),
        network=Network(
            "hermesctl-1-coder",
            LABELS,
            "none",
            "10.0.0.0/16",
            ("db",),
            ("hermesctl-1.relay",),
            ("models.dev",),
        ),
        port=Port(8080, 8642, "hermesctl-helper:1"),
    )

    assert first_release.spec_label(spec, ("sha256:1", "settings")) == "496c50a83d466be1"


def test_its_managed_files_are_read_without_the_virtual_key(tmp_path):
    key = f"{first_release.VIRTUAL_KEY_VARIABLE}=sk-virtual\n"
    plant(tmp_path, SETTINGS | {".env": SETTINGS[".env"] + key})

    assert first_release.managed_files(tmp_path) == SETTINGS


def test_a_managed_folder_of_this_release_is_not_taken_for_one_of_the_first(tmp_path):
    plant(tmp_path, SETTINGS | {"sitecustomize.py": ""})

    assert first_release.managed_files(tmp_path) == {}
