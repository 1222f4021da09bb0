"""The scripts that DAGMan runs. HTCondor's own library reads the submit files that they write."""

import json
import os
import signal
import time

import classad2
import htcondor2
import pytest

from sluice_cli.dag.nodelog import find_node_log, read_outcome
from sluice_cli.dag.record import Attempt, GroupRecord
from sluice_cli.dag.submit import follower_commands, insert_before_queue

ON_EP1 = GroupRecord("a", wait=60, hold_claim=30, attempts=(Attempt("dag-1", ("ep1",)),))
NEEDY = {"TransferInput": "x,NodeLocal://s/f"}


def event(kind, job, *lines):
    return (
        f"{kind:03} ({job}.000) 2026-01-02 03:04:05 Text\n"
        + "".join(f"\t{line}\n" for line in lines)
        + "...\n"
    )


LOG = "".join(
    [
        event(1, "012.000", "SlotName: slot1@of-an-older-queue"),
        event(0, "012.000"),
        event(1, "012.000", "SlotName: slot1_1@evicted"),
        event(1, "012.000", "SlotName: slot1_3@glidein_7@ep1"),
        event(1, "1012.000", "SlotName: slot1@other"),
        event(
            1,
            "013.000",
            "SlotName: slot1@alias",
            'HasFileTransferPluginMethods = "nodelocal"',
            'Machine = "ep2"',
        ),
        event(1, "013.001", "SlotName: slot1@ep3"),
        event(9, "014.000", "Sluice: the reason"),
    ]
)


@pytest.fixture
def dagman(files, workdir, monkeypatch):
    """The files and environment that DAGMan gives a script."""
    out = f"01/02/26 03:04:05 Default node log file is: <{workdir}/elsewhere.log>\n"
    files({"x.dagman.out": out, "elsewhere.log": LOG, "own.sh": '#!/bin/sh\necho "$@"; exit $1\n'})
    ON_EP1.save(workdir / "a.json")
    monkeypatch.setenv("_CONDOR_DAGMAN_LOG", str(workdir / "x.dagman.out"))


def job_ad(description="", record=ON_EP1, age=0, **attributes):
    submit = htcondor2.Submit(insert_before_queue(f"{description}\nqueue", follower_commands(record)))
    names = {"requirements": "Requirements", "periodic_remove": "PeriodicRemove", "priority": "JobPrio"}
    then = int(time.time()) - age
    ad = classad2.ClassAd({"JobStatus": 1, "QDate": then, "EnteredCurrentStatus": then} | attributes)
    for key in sorted(submit.keys(), key=lambda key: key.startswith("MY.")):
        if key.startswith("MY.") or key.lower() in names:
            ad[names.get(key.lower(), key[3:])] = classad2.ExprTree(submit.expand(key))
    return ad


def matched(ad):
    machines = [{"Machine": "ep1", "Memory": 1}, {"Machine": "ep2", "Memory": 2}]
    fits = (m for m in machines if ad.symmetricMatch(classad2.ClassAd(m | {"Requirements": True})))
    return [machine["Machine"] for machine in fits]


def test_a_child_with_data_on_a_server_waits_and_then_runs_anywhere():
    assert (matched(job_ad(age=30)), matched(job_ad(age=90))) == (["ep1"], ["ep1", "ep2"])
    assert job_ad(age=90).eval("PeriodicRemove") is False


@pytest.mark.parametrize("use", [NEEDY, {"OutputDestination": "nodelocal://s"}])
def test_a_child_that_uses_nodelocal_never_moves_and_gives_up_only_while_idle(use):
    late = job_ad(age=90, **use)
    assert matched(late) == ["ep1"] and late.eval("PeriodicRemove") is True
    assert "that a left on ep1" in late.eval("PeriodicRemoveReason")
    for waiting in (
        {"age": 30},
        {"age": 90, "JobStatus": 2},
        {"age": 90, "EnteredCurrentStatus": int(time.time())},
    ):
        assert job_ad(**waiting, **use).eval("PeriodicRemove") is False


def test_only_a_hold_that_nodelocal_caused_ends_the_job():
    held = {"age": 90, "JobStatus": 5, "HoldReasonCode": 13, **NEEDY}
    ours = job_ad(**held, HoldReason="nodelocal://s has expired")
    assert ours.eval("PeriodicRemove") is True and "has expired" in ours.eval("PeriodicRemoveReason")
    assert job_ad(**held, HoldReason="https://server/f is missing").eval("PeriodicRemove") is False


@pytest.mark.parametrize("machines", [(), ("ep1", "ep2")])
def test_without_one_machine_to_follow_no_child_waits(machines):
    record = GroupRecord('a"$(x)', 60, attempts=(Attempt("dag-1", machines),))
    assert matched(job_ad(record=record)) == ["ep1", "ep2"]
    needy = job_ad(record=record, **NEEDY)
    assert matched(needy) == [] and needy.eval("PeriodicRemove") is True


@pytest.mark.parametrize("key", ["Requirements", "+Requirements", "MY.Requirements"])
def test_the_users_requirements_still_hold(key):
    own = f"{key} = TARGET.Memory > 5 || TARGET.Memory > 1"
    assert (matched(job_ad(own)), matched(job_ad(own, age=90))) == ([], ["ep2"])


def test_the_users_policy_and_priority_still_hold():
    ad = job_ad(
        'periodic_remove = Tired\n+PeriodicRemoveReason = "mine"\npriority = -5\nrequirements =', Tired=True
    )
    assert [ad.eval(name) for name in ("PeriodicRemove", "PeriodicRemoveReason", "JobPrio")] == [
        True,
        "mine",
        995,
    ]
    assert matched(ad) == ["ep1"]


def test_commands_go_just_before_the_real_queue_statement():
    head = "# queue\nqueue_name = x\ntext @=end\nqueue\n@end\narguments = a \\\n  queue"
    tail = "Queue x from (\n  queue\n)\n"
    assert insert_before_queue(f"{head}\n{tail}", "OURS") == f"{head}\n\nOURS\n{tail}"


@pytest.mark.usefixtures("dagman")
def test_the_log_names_the_machine_of_each_jobs_last_run():
    outcomes = [read_outcome(find_node_log(), cluster) for cluster in (12, 13, 14)]
    assert outcomes == [
        (("ep1",), (), None),
        (("ep2", "ep3"), ("ep2",), None),
        ((), (), "Sluice: the reason"),
    ]


@pytest.mark.usefixtures("dagman")
class TestCommands:
    @pytest.mark.parametrize(("returned", "status"), [(0, 0), (3, 3), (-11, -signal.SIGSEGV), (-1001, 125)])
    def test_post_ends_as_the_job_did(self, sluice, workdir, returned, status):
        sluice("dag", "post", "--wait=5m", "a.where", "12.0", returned, status=status)
        assert 'TARGET.Machine == "ep1"' in (workdir / "a.where").read_text()

    @pytest.mark.parametrize(("returned", "own"), [(0, 4), (3, 0)])
    def test_the_users_post_script_has_the_last_word(self, sluice, returned, own):
        done = sluice("dag", "post", "a.where", "12.0", returned, "own.sh", own, "--help", status=own)
        assert done.stdout == f"{own} --help\n"

    def test_a_node_fails_when_its_machine_cannot_be_learned_but_the_users_script_runs(self, sluice, workdir):
        os.unlink(workdir / "elsewhere.log")
        assert sluice("dag", "post", "a.where", "12.0", 0, "own.sh", 0, status=125).stdout == "0\n"
        assert "Sluice: local path" in (workdir / "x.dagman.out").read_text()

    def test_a_file_that_cannot_be_written_is_named_and_nothing_is_left(self, sluice, workdir):
        before = sorted(workdir.iterdir())
        assert "local path ." in sluice("dag", "post", "", "12.0", 0, status=125).stderr
        assert sorted(workdir.iterdir()) == before

    def test_a_removal_is_explained_where_users_look(self, sluice, workdir):
        sluice("dag", "after", "a.json", "b", "14.0", -1002, 0, status=125)
        assert (workdir / "x.dagman.out").read_text().endswith("Sluice: node b was removed: the reason\n")

    def test_a_failed_pre_script_keeps_its_status(self, sluice, workdir):
        sluice("dag", "before", "--leader", "a.json", "a.sub", "placed.sub", "own.sh", 7, status=7)
        sluice("dag", "after", "--leader", "a.json", "a", "-1.-1", -1004, 7, status=7)
        assert GroupRecord.load(workdir / "a.json") == ON_EP1

    def test_the_submit_file_is_read_after_the_users_pre_script(self, sluice, files, workdir):
        files({"make.sh": "#!/bin/sh\necho 'log = $Fn(SUBMIT_FILE).log\nqueue' > b.sub\n"})
        sluice("dag", "before", "a.json", "b.sub", "placed.sub", "make.sh")
        submit = htcondor2.Submit((workdir / "placed.sub").read_text())
        assert (submit.expand("log"), submit["keep_claim_idle"]) == ("b.log", "30")

    def test_each_attempt_has_its_own_scope_and_all_are_released(self, sluice, files, workdir):
        files({"a.sub": "queue\n"})
        sluice("dag", "before-release", "a.json", "release.sub", status=124)
        for _ in range(2):
            sluice("dag", "before", "--leader", "a.json", "a.sub", "placed.sub")
            sluice("dag", "after", "--leader", "a.json", "a", "13.1", 0, 0)
        sluice("dag", "before-release", "a.json", "release.sub")
        places = list(htcondor2.Submit((workdir / "release.sub").read_text()).itemdata())
        assert [place["machine"] for place in places] == ["ep2", "ep2"]
        assert len({place["scope"] for place in places}) == 2
        sluice("dag", "after-release", "--all", "a.json", "r", 0)
        sluice("dag", "before-release", "a.json", "release.sub", status=124)

    def test_a_failed_release_does_not_fail_the_dag(self, sluice):
        assert "until they expire" in sluice("dag", "after-release", "a.json", "r", -1002).stderr

    @pytest.mark.parametrize(
        ("text", "message"), [(json.dumps({"version": 2}), "has format 2"), ("[", "damaged")]
    )
    def test_a_record_that_cannot_be_read_is_named(self, sluice, files, text, message):
        files({"a.json": text, "b.sub": "queue\n"})
        assert message in sluice("dag", "before", "a.json", "b.sub", "placed.sub", status=125).stderr
