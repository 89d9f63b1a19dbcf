"""The shell in the example jobs, without Kubernetes."""

import yaml
from harness import ROOT, WAIT_LIMIT_S


def test_a_container_that_restarts_trains_again_only_if_it_had_not_finished(spawn, tmp_path):
    text = (ROOT / "deploy/kubernetes/elastic-deployment.yaml").read_text()
    workload = next(yaml.safe_load_all(text.replace("/progress", str(tmp_path))))
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    *shell, script, name = container["command"]
    command = [*shell, script.replace("sleep infinity", "echo idle"), name]

    assert spawn(*command, "false").wait(WAIT_LIMIT_S) == 1
    for expected in (["trained", "idle"], ["idle"]):
        process = spawn(*command, "echo", "trained")
        assert [process.line() for _ in expected] == expected
