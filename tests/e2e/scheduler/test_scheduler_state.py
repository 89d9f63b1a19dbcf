"""A scheduler that is killed, stopped or away; and the file in which it keeps its state."""

import contextlib
import json
import os
import resource
import signal
import sqlite3
import stat

import pytest
from harness import (
    CURL_JSON,
    MUSTERD,
    PEER_FINISHED,
    PEER_LOST,
    ROOT,
    SCHEDULER_LOST,
    WAIT_LIMIT_S,
    Cluster,
    check_failure,
    run,
    succeed,
    until,
)


def refusal(path):
    """Starts a scheduler on the file, which must refuse it and leave it as it is."""
    before = path.read_bytes()
    command = [MUSTERD, "scheduler", "--insecure", "--listen", "127.0.0.1:0", "--state", path]
    result = run(*command, status=1)
    assert (result.stdout, path.read_bytes()) == ("", before)
    assert f"open state {path}" in result.stderr
    return result.stderr


def edit(path, script):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_job_carries_on_over_a_restart(durable, how):
    ranks = durable.world(3)
    succeed(ranks[:1], "do set key value", "do offer actor here", "do log hello")
    before = durable.job()
    ranks[0].tell("do meet gate")
    until(lambda: "gate" in durable.job()["formingMessage"])

    assert durable.stop(how) == (0 if how == signal.SIGTERM else -signal.SIGKILL)
    durable.start()
    succeed(ranks[1:], "do meet gate")
    assert ranks[0].answer()["status"] == "OK"
    after = durable.job()
    for job in (before, after):
        for node in job["nodes"]:
            node.pop("call", None)
            del node["silentMs"]
    assert after == before
    assert ranks[2].ask("do get key")["text"] == "value"
    assert ranks[2].ask("do find actor")["text"] == "here n0 0"
    assert durable.admin("ListLogs", job="job")["lines"][0]["message"] == "hello"
    succeed(ranks, "allreduce count=1000", "form", "barrier", "finish")
    durable.restart()
    assert durable.job()["state"] == "JOB_STATE_FINISHED"
    assert stat.S_IMODE(durable.state.stat().st_mode) == 0o600


def test_collectives_run_meanwhile_and_calls_that_need_it_wait(durable):
    ranks = durable.world(3)
    durable.stop()
    succeed(ranks, "allreduce count=100000", "do commit")
    for rank in ranks:
        rank.tell("form")
    durable.start()
    assert [rank.answer()["rank"] for rank in ranks] == [0, 1, 2]


def test_what_a_node_had_to_tell_reaches_the_scheduler_when_it_is_back(durable):
    ranks = durable.world(2)
    durable.stop()
    ranks[1].tell("barrier")
    succeed(ranks[:1], "free")
    durable.start()
    check_failure(ranks[1].answer(), "ABORTED", PEER_FINISHED, blamed=0)


def test_the_file_alone_holds_all_that_was_acknowledged(durable, spawn, certs, tmp_path):
    durable.control_nodes("job", "ab")
    durable.stop()
    (tmp_path / "copy.db").write_bytes(durable.state.read_bytes())
    assert Cluster(spawn, certs, state=tmp_path / "copy.db").job()["presentCount"] == 2


def test_a_run_id_that_is_stated_again_leaves_the_earlier_run_readable(durable):
    def read(run_id):
        value = durable.call(
            "KeyValue/GetValue", {"job": "job", "runId": run_id, "key": "k"}, "admin", None
        )
        return durable.admin("GetJob", job="job", runId=run_id)["state"], value.get("value")

    for value in ("MQ==", "Mg=="):
        [lease] = durable.control_nodes("job", "a", runId="r")
        durable.call("KeyValue/SetValue", {"lease": lease, "key": "k", "value": value})
        durable.call("Scheduler/Finish", {"lease": lease})
    durable.control_nodes("job", ["stray"], runId="r", workers=2)
    durable.restart()
    assert durable.job()["runId"] == "r#3"
    assert [read(run_id) for run_id in ("r", "r#2", "r#3")] == [
        ("JOB_STATE_FINISHED", "MQ=="),
        ("JOB_STATE_FINISHED", "Mg=="),
        ("JOB_STATE_FORMING", None),
    ]
    durable.control_nodes("job", ["second"], runId="r", workers=2)
    assert read("r#3") == ("JOB_STATE_READY", None)


def test_a_retry_gets_the_same_answer_after_a_restart(durable):
    lease = durable.control_nodes("job", "a")[0]
    group = {"lease": lease, "key": "k", "size": 1, "requestId": "r"}
    add = {"lease": lease, "key": "n", "amount": 5, "requestId": "r"}
    formed = durable.call("Scheduler/CompleteGroup", group)
    assert durable.call("KeyValue/AddValue", add) == {"sum": "5"}
    durable.restart()
    assert durable.control_nodes("job", "a") == [lease]
    assert durable.call("Scheduler/CompleteGroup", group) == formed
    assert durable.call("KeyValue/AddValue", add) == {"sum": "5"}
    other = durable.call("KeyValue/AddValue", add | {"amount": 7}, http_status=400)
    assert 'requestId "r" was used for a different request' in other["message"]
    assert durable.call("Scheduler/CompleteGroup", group | {"requestId": "s"})["generation"] == "2"


def test_nothing_acknowledged_is_lost_or_done_twice(durable):
    ranks = durable.world(2)
    for rank in ranks:
        rank.tell("do add count times=600")
    for _ in range(3):
        before = durable.value("count")
        until(
            lambda before=before: durable.value("count") not in (before, None) or before == b"1200"
        )
        durable.restart()
    assert max(rank.answer()["value"] for rank in ranks) == 1200
    assert durable.value("count") == b"1200"


@pytest.mark.lengthy
def test_rank_0_is_killed_and_then_the_scheduler(durable):
    ranks = durable.world(4, on_failure="shrink", node_timeout="3s")
    ranks.pop(0).kill()
    durable.await_state("READY", epoch=2)
    succeed(ranks, "form", "barrier")
    durable.stop()
    ranks.pop(0).kill()
    durable.start()
    for rank in ranks:
        assert rank.ask("barrier")["status"] == "ABORTED"
    assert [result["rank"] for result in succeed(ranks, "form", "barrier")] == [0, 1]
    job = durable.job()
    assert (job["epoch"], job["lastLoss"]["reason"]) == ("3", PEER_LOST)


@pytest.mark.lengthy
def test_past_the_timeout_only_calls_that_need_the_scheduler_fail(durable):
    ranks = durable.world(2, on_failure="wait", scheduler_timeout="3s")
    durable.stop()
    check_failure(ranks[0].ask("do meet gate"), "UNAVAILABLE", SCHEDULER_LOST, durable.address)
    for rank in ranks:
        rank.await_event("SCHEDULER_LOST")
    check_failure(ranks[1].ask("do set key value"), "UNAVAILABLE", SCHEDULER_LOST)
    succeed(ranks, "allreduce count=1000")
    durable.start()
    for rank in ranks:
        rank.await_event("SCHEDULER_BACK")
    succeed(ranks, "do set key value", "form", "barrier", "finish")


def test_without_a_file_it_warns(cluster, durable):
    assert "no --state: a restart loses every job" in cluster.process.logged()
    assert "--state" not in durable.process.logged()


def test_a_second_scheduler_is_refused(durable):
    durable.control_nodes("job", "a")
    assert "another scheduler is using it" in refusal(durable.state)
    assert durable.job()["state"] == "JOB_STATE_READY"


def overwrite(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: edit(path, "PRAGMA user_version = 99"), "version 99, from a newer release"),
        (lambda path: edit(path, "PRAGMA application_id = 0"), "another program's database"),
        (lambda path: edit(path, "DROP TABLE records"), "no such table"),
        (lambda path: edit(path, "DELETE FROM records WHERE length(key) = 16"), "corrupt"),
        (lambda path: path.write_text("jobs:\n  - demo\n" * 50), "no state file"),
        (lambda path: path.write_text("\n"), "no state file"),
        (lambda path: os.truncate(path, 6000), "corrupt"),
        (lambda path: overwrite(path, b'"epoch":1', b'"epoch":7'), "fails its checksum"),
    ],
)
def test_a_bad_file_is_refused_and_left_whole(durable, damage, words):
    durable.control_nodes("job", "ab")
    durable.stop(signal.SIGTERM)
    assert [path.name for path in durable.state.parent.glob("state*")] == ["state.db"]
    damage(durable.state)
    assert words in refusal(durable.state)


def test_a_path_that_is_no_file_is_named(tmp_path):
    for path, words in ((tmp_path, "Is a directory"), (tmp_path / "no/db", "No such file")):
        assert words in run(MUSTERD, "scheduler", "--insecure", "--state", path, status=1).stderr


def set_values_until_refused(cluster):
    """Returns how many were acknowledged, and the refusal if there was one."""
    value = "QUJD" * 10000
    for count in range(1000):
        body = f'{{"job": "job", "key": "{count}", "value": "{value}"}}'
        command = cluster.curl_command("KeyValue/SetValue", "admin", *CURL_JSON, "@-")
        reply = run(*command, input=body, status=None).stdout
        if reply.strip() != "{}":
            return count, reply
    raise AssertionError("the disk never filled")


def test_a_write_that_fails_is_not_acknowledged(durable):
    durable.control_nodes("job", "a")
    resource.prlimit(durable.process.pid, resource.RLIMIT_FSIZE, (500000, 500000))
    count, reply = set_values_until_refused(durable)
    assert (reply, durable.process.wait(WAIT_LIMIT_S)) == ("", 1)
    assert f"write to state {durable.state}" in durable.process.logged()
    durable.start()
    assert len(durable.call("KeyValue/ListKeys", {"job": "job"}, "admin")["keys"]) == count > 0


@pytest.mark.lengthy
def test_a_full_disk(spawn, certs, small_disk):
    cluster = Cluster(spawn, certs, state=small_disk / "state.db")
    ranks = cluster.world(2, on_failure="shrink")
    count, reply = set_values_until_refused(cluster)
    assert "the scheduler's disk is full" in reply
    ranks[1].kill()
    cluster.await_state("READY", epoch=2)
    succeed(ranks[:1], "form")

    with contextlib.suppress(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
        while ballast.write(bytes(4096)):
            pass
    register = cluster.curl_command("Scheduler/Register", "node", *CURL_JSON, '{"job": "job"}')
    nodes = 1
    while "lease" in run(*register, status=None).stdout:
        nodes += 1
    assert cluster.process.wait(WAIT_LIMIT_S) == 1
    assert "the disk is full" in cluster.process.logged()
    (small_disk / "ballast").unlink()
    cluster.start()
    assert cluster.job()["nodeCount"] == nodes
    assert ranks[0].ask("do list")["value"] == count


def contains(found, expected):
    """Later releases may add fields."""
    if isinstance(expected, dict):
        return all(key in found and contains(found[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(contains, found, expected))
    return found == expected


def test_format_1_opens_whole(spawn, certs, tmp_path):
    """The file has a record of every kind, and the calls are those that show them."""
    edit(tmp_path / "state.db", (ROOT / "tests/compat/state-v1.sql").read_text())
    cluster = Cluster(spawn, certs, state=tmp_path / "state.db")
    for line in (ROOT / "tests/compat/state-v1-calls.jsonl").read_text().splitlines():
        who, method, request, expected = json.loads(line)
        found = cluster.call(method, request, who, None)
        assert contains(found, expected), found
