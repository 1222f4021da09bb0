import pickle
import subprocess
import sys

import pytest

from sluice import Kind, Settings, TransferError, load_settings
from sluice.config.schema import Limits


def for_mover(section, **keys):
    return {"hosts": {"mover.example.org": {section: keys}}}


def test_with_no_files_the_defaults_hold():
    assert load_settings() == load_settings({}) == Settings()


def test_drop_ins_follow_the_main_file_in_name_order(site):
    site("[ssh]\nport = 1\nuser = 'main'")
    site("ssh.port = 3", "conf.d/20-b.toml")
    site("ssh.port = 2", "conf.d/10-a.toml")
    site("ssh.port = 4", "conf.d/30-c.toml.rpmsave")
    assert (load_settings().ssh.port, load_settings().ssh.user) == (3, "main")


def test_the_variable_replaces_all_of_the_site_files(site, tmp_path, monkeypatch):
    site("ssh.user = 'main'")
    (tmp_path / "trial.toml").write_text("node.directory = '/trial'")
    monkeypatch.setenv("SLUICE_CONFIG", str(tmp_path / "trial.toml"))
    assert (load_settings().ssh.user, load_settings().node.directory) == (None, "/trial")


def test_the_most_specific_host_table_wins_key_by_key(site):
    site("""
        hosts."Mover.Example.ORG".ssh.port = 1
        hosts."*.example.org".ssh = { port = 2, user = "domain" }
        hosts."*".ssh = { port = 3, user = "any" }
    """)
    site("ssh.port = 4", "conf.d/later.toml")
    settings = load_settings()
    hosts = ("MOVER.example.org.", "b.example.org", "example.com")
    found = [(settings.for_host(host).ssh.port, settings.for_host(host).ssh.user) for host in hosts]
    assert found == [(1, "domain"), (2, "domain"), (3, "any")]
    assert settings.ssh.port == 4


@pytest.mark.parametrize(
    ("section", "key", "bound", "lower", "higher"),
    [
        ("limits", "bandwidth", 2e6, 1e6, 3e6),
        ("limits", "bandwidth", 2e6, 1e6, "unlimited"),
        ("limits", "streams_per_host", 4, 2, 8),
        ("limits", "streams_per_host", 4, 2, "auto"),
        ("retry", "attempts", 4, 2, 1000),
        ("retry", "stall_timeout", 60, 30, "1 d"),
        ("retry", "upload_patience", 600, 0, "1 d"),
    ],
)
@pytest.mark.parametrize("site_table", ["", 'hosts."*.org".'])
@pytest.mark.parametrize("job_table", [lambda section, **keys: {section: keys}, for_mover])
def test_a_job_may_lower_a_limit_and_never_raise_it(
    site, section, key, bound, lower, higher, site_table, job_table
):
    site(f"{site_table}{section}.{key} = {bound}")

    def in_force(wish):
        settings = load_settings(job_table(section, **{key: wish})).for_host("mover.example.org")
        return getattr(getattr(settings, section), key)

    assert (in_force(lower), in_force(higher)) == (lower, bound)


def test_only_the_site_bounds_a_later_layer(site):
    site("limits.workers = 4")
    assert load_settings({"limits": {"workers": 1}}, {"limits": {"workers": 3}}).limits.workers == 3
    assert load_settings({"limits": {"workers": 1}}, {"limits": {"workers": 9}}).limits.workers == 4


def test_a_host_table_of_the_site_may_allow_more_streams_but_not_more_than_the_batch_rate(site):
    site("""
        limits = { streams_per_host = 4, bandwidth = "1 MB/s" }
        hosts.near.limits = { streams_per_host = 16, bandwidth = "5 MB/s" }
    """)
    assert load_settings().for_host("near").limits == Limits(bandwidth=1e6, streams_per_host=16)


def test_interface_limits_are_bounded_one_by_one(site):
    site('limits.interface_bandwidth = { a = "2 MB/s", b = "2 MB/s", c = "2 MB/s" }')
    job = {"limits": {"interface_bandwidth": {"a": "1 MB/s", "b": "9 MB/s", "d": "9 MB/s"}}}
    assert load_settings(job).limits.interface_bandwidth == {"a": 1e6, "b": 2e6, "c": 2e6, "d": 9e6}


@pytest.mark.parametrize(
    ("wish", "given"), [(["ib0"], ("ib0",)), ("eth0, ib1", ("ib1",)), ([], ("ib0", "ib1"))]
)
def test_a_job_may_only_narrow_the_interfaces(site, wish, given):
    site('network.interfaces = ["ib0", "ib1"]')
    assert load_settings({"network": {"interfaces": wish}}).network.interfaces == given
    through_table = load_settings(for_mover("network", interfaces=wish))
    assert through_table.for_host("mover.example.org").network.interfaces == given


def test_asking_only_for_forbidden_interfaces_fails_rather_than_use_another(site):
    site('network.interfaces = ["eth0"]\nhosts.mover.network.interfaces = ["ib0"]')
    with pytest.raises(TransferError, match="allows only eth0"):
        load_settings({"network": {"interfaces": ["eth9"]}})
    with pytest.raises(TransferError, match="allows only ib0"):
        load_settings({"network": {"interfaces": ["eth0"]}}).for_host("mover")


def test_the_addresses_that_the_site_gives_a_host_stand_whole(site):
    job = for_mover("network", addresses={"ib0": "192.0.2.8", "ib1": "192.0.2.9"})
    assert len(load_settings(job).for_host("mover.example.org").network.addresses) == 2
    site('hosts."*.org".network.addresses = { ib0 = "192.0.2.1" }')
    assert load_settings(job).for_host("mover.example.org").network.addresses == {"ib0": "192.0.2.1"}


@pytest.mark.parametrize(
    "job",
    [
        {"node": {"directory": "/tmp"}},
        {"log": {"file": "/tmp/log"}},
        {"plugin": {"schemes": ["sftp"]}},
        {"limits": {"node_bandwidth": "1 MB/s"}},
        for_mover("limits", node_streams_per_host=1),
    ],
)
def test_what_jobs_share_is_for_the_site_alone(job):
    with pytest.raises(TransferError, match="only the site's settings may set") as refusal:
        load_settings(job)
    assert refusal.value.kind is Kind.INVALID


def test_known_hosts_of_every_layer_are_trusted_and_a_relative_key_stays_relative(site):
    site('ssh = { known_hosts = "/a b", identity_file = "condor_transfer" }')
    ssh = load_settings(for_mover("ssh", known_hosts=["/c"])).for_host("mover.example.org").ssh
    assert (ssh.known_hosts, ssh.identity_file) == (("/a b", "/c"), "condor_transfer")


def test_host_tables_survive_the_trip_to_a_worker():
    settings = load_settings(for_mover("ssh", port=2222))
    settings.for_host("other")
    assert pickle.loads(pickle.dumps(settings)).for_host("mover.example.org").ssh.port == 2222


def test_a_start_with_no_settings_imports_no_parser(tmp_path):
    script = f"""
import sys, sluice.config.files
sluice.config.files.SITE_DIRECTORY = {str(tmp_path / "absent")!r}
sluice.load_settings().for_host("a")
print(*{{"tomllib", "difflib", "sluice.config.keys"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
