import json
import tomllib

from sluice import load_settings


def test_each_value_is_shown_with_the_layer_that_decided_it(sluice, site_file, home, workdir):
    site_file.write_text("limits.bandwidth = '8 Mbit/s'\nhosts.'*.org'.ssh.port = 2222")
    user_file = home / ".config/sluice/config.toml"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("retry.attempts = 3\nssh.user = 'weak'")
    (workdir / "more.toml").write_text("ssh.user = 'strong'\nlimits.streams_per_host = 9")
    flags = ("--config", "more.toml", "--streams", "2", "--bandwidth", "5 MB/s")
    shown = json.loads(sluice("config", "--json", *flags, "me@a.org:data").stdout)
    assert {name: tuple(row.values()) for name, row in shown.items() if row["source"] != "default"} == {
        "limits.bandwidth": (1e6, f"{site_file}, which overrules the command line"),
        "limits.streams_per_host": (2, "the command line"),
        "retry.attempts": (3, str(user_file)),
        "ssh.user": ("strong", "more.toml"),
        "ssh.port": (2222, f'{site_file} [hosts."*.org"]'),
    }


def test_what_is_shown_can_be_saved_as_the_site_file(sluice, site_file):
    site_file.write_text("""
        limits = { bandwidth = "3 Gbit/s", piece_size = "8M", interface_bandwidth = { "eth0.7" = "1 MB/s" } }
        ssh.known_hosts = ['a "b"', 'c\\d']
    """)
    before = load_settings()
    site_file.write_text(sluice("config").stdout)
    assert load_settings() == before
    assert tomllib.loads(site_file.read_text())["limits"]["bandwidth"] == "375 MB/s"


def test_a_bad_flag_is_one_line_and_status_two(sluice):
    said = sluice("config", "--bandwidth", "10G", status=2).stderr
    assert said.count("\n") == 1
    assert '"10 Gbit/s" or "10 GB/s"' in said
