"""Many nodes at once. The benchmarks measure how fast; these check that none is lost."""

import resource
import sys

import pytest
from harness import BUILD, ROOT, WAIT_LIMIT_S, Cluster, plain_build_only, run, succeed


@pytest.mark.lengthy
def test_a_swarm_forms_and_outlives_a_restart_beside_real_nodes(spawn, certs, durable):
    ranks = durable.world(2, node_timeout="10s")
    swarm = spawn(BUILD / "bin/swarm", durable.address, certs / "node", 300)
    swarm.expect("formed")
    durable.restart()
    swarm.expect("back")
    succeed(ranks, "form", "barrier")
    swarm.stdin.close()
    assert swarm.wait(WAIT_LIMIT_S) == 0, swarm.logged()


@pytest.mark.slow
@pytest.mark.parametrize("has_control_node", [False, True])
def test_a_large_group_learns_its_members_from_each_other_if_all_can(
    spawn, certs, has_control_node
):
    cluster = Cluster(spawn, certs, flags=["--ops-listen", "127.0.0.1:0"])
    size = 257 + has_control_node
    leases = cluster.control_nodes("job", ["z"] * has_control_node, workers=size)
    ranks = [cluster.scripted_rank("join", "form", "finish", workers=size) for _ in range(257)]
    for lease in leases:
        assert len(cluster.call("Scheduler/CompleteGroup", {"lease": lease})["members"]) == 256
        cluster.call("Scheduler/Finish", {"lease": lease})
    assert [rank.wait(WAIT_LIMIT_S) for rank in ranks] == [0] * 257
    pages = cluster.metrics()['muster_calls_total{method="muster.v1.Scheduler/ListMembers"}']
    assert pages == (257 if has_control_node else 2)


@pytest.mark.slow
@plain_build_only
def test_ten_thousand_nodes():
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 10500, "raise ulimit -Hn"
    flags = ["--rounds", 1, "--hold", 15]
    output = run(
        sys.executable, "-B", ROOT / "tests/bench/scale.py", BUILD, *flags, timeout=900
    ).stdout
    assert output.count("none was lost") == 2
    growth = [float(cell.strip(" x")) for cell in output.splitlines()[-1].split("|")[-3:-1]]
    assert max(growth) < 15
    assert int(output.rpartition(" KB a node")[0].split()[-1]) < 100
