"""Our reading and writing of ClassAds, held against HTCondor's own library and against what it wrote."""

import os

import classad2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice import TransferError
from sluice_plugin.ads import input_file
from sluice_plugin.ads.ad_file import AdFile
from sluice_plugin.ads.input_file import read_file_ads
from sluice_plugin.ads.output_file import quote
from tests.support.plugin import CAPTURES, file_ad

AD = b'[ Url = "u://h/a"; LocalFileName = "/s/a" ]'
names = (st.binary() | st.text('\\"\n\t][;0a7é').map(str.encode)).map(
    lambda b: os.fsdecode(b.replace(b"\0", b""))
)
seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("ads") / "in"

    def read(text):
        path.write_bytes(text)
        return [*read_file_ads(str(path))]

    return read


@pytest.mark.parametrize("capture", sorted(CAPTURES.glob("*.infile")), ids=lambda path: path.stem)
def test_captures_read_as_htcondor_reads_them(capture):
    expected = [(ad["Url"], ad["LocalFileName"]) for ad in classad2.parseAds(capture.read_text())]
    assert [*read_file_ads(str(capture))] == expected != []


@seeded
@given(url=names, path=names)
def test_any_name_survives_the_input_file(read, url, path):
    assert read(file_ad(url, path).encode() * 2) == [(url, path)] * 2
    assert read(f"[ Url = {quote(url)}; LocalFileName = {quote(path)} ]".encode()) == [(url, path)]


@seeded
@given(name=names)
def test_any_name_stays_one_string_in_a_result(name):
    ad = classad2.ClassAd(f"[ A = {quote(name)} ]")
    try:
        value = ad["A"]
    except UnicodeDecodeError as error:
        value = os.fsdecode(error.object)
    assert (list(ad), value) == (["A"], name)


@pytest.mark.parametrize(
    "text",
    [
        b'\xef\xbb\xbf\r\n[\r\n  localfilename = "/s/a";\r\n  URL = "u://h/a";\r\n]\r\n',
        b'[ PluginData = [ Url = "x]"; L = { [ a = 1 ] } ] ]' + AD + b'[ Protocol = "u" ]',
        b'// note ]\n[ Url = strcat("u://h/", N); /* ] */ N = "a";'
        b"LocalFileName = \"/s/a\"; 'x]' = 1 ] /* end */",
    ],
)
def test_the_whole_language_is_read_and_ads_about_no_file_are_passed_over(read, text):
    assert read(text) == [("u://h/a", "/s/a")]


def test_classad2_gets_each_ad_alone_since_its_parsing_is_quadratic(read, monkeypatch):
    unusual, given_texts, honest = AD.replace(b"[ ", b"[ Extra = 1 + 1; "), [], input_file.evaluate_new
    monkeypatch.setattr(
        input_file, "evaluate_new", lambda text, *rest: given_texts.append(text) or honest(text, *rest)
    )
    assert len(read((unusual + b"\n" + AD) * 200)) == 400
    assert [len(text) for text in given_texts] == [len(unusual)] * 200


def test_raw_bytes_are_kept_in_an_ad_of_any_shape(read):
    assert read(b'[Url="u://\xff";LocalFileName="\xc3\xa9"]') == [("u://\udcff", "é")]


def test_a_file_cut_anywhere_in_its_last_ad_is_refused(read):
    for length in range(1, len(AD)):
        with pytest.raises(TransferError, match=f"at byte {len(AD)} is cut short"):
            read(AD + AD[:length])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b" \n", "is empty"),
        (b'Url = "u://h/a"\n', "should look like"),
        (AD + b"\0" + AD, "should look like"),
        (b'[ Url = "u://h/a" ]', "needs both"),
        (b'[ LocalFileName = "a" ]', "needs both"),
        (b'[ Url = 3; LocalFileName = "a" ]', "needs both"),
        (b'[ Url = = "a" ]', "not a valid ClassAd"),
        (b'[ Url = "a\\000b"; LocalFileName = "a" ]', "not a valid ClassAd"),
        (b'[ Url = "a\0b"; LocalFileName = "a" ]', "not a valid ClassAd"),
        (b"[ Url = " + b"(" * 30_000 + b"1" + b")" * 30_000 + b"]", "not a valid ClassAd"),
        (b"[ Url = " + b"1+" * 200_000 + b"1 ]", "longer than 64 KiB"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_broken_input_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(TransferError, match=cause):
        read(text)


def test_an_input_file_past_the_limits_is_refused(read, tmp_path, monkeypatch):
    with (tmp_path / "huge").open("w") as sparse:
        sparse.truncate(1 << 40)
    with pytest.raises(TransferError, match="larger than 256 MiB"):
        read_file_ads(str(tmp_path / "huge"))
    monkeypatch.setattr(input_file, "MAX_FILES", 3)
    assert len(read(AD * 3)) == 3
    with pytest.raises(TransferError, match="over 3 files"):
        read(AD * 4)


@pytest.mark.parametrize("capture", sorted(CAPTURES.glob("*.ad")), ids=lambda path: path.stem)
def test_job_and_machine_ads_read_as_htcondor_reads_them(capture):
    ours, theirs = AdFile("ad", str(capture)), classad2.parseOne(capture.read_text())
    readers = {str: ours.text, int: ours.number, float: ours.number, bool: ours.flag}
    literals = {name: value for name, value in theirs.items() if type(value) in readers}
    assert len(literals) > 90
    assert {name: readers[type(value)](name.upper()) for name, value in literals.items()} == literals


def test_expressions_are_evaluated_and_undefined_is_false(tmp_path):
    lines = b'A = strcat("m", B)\nB = "\xff"\nC = TRUE\nD = undefined\n'
    lines += b'E = 2 * 30\nF = "a\\"b\\c"\nG = Absent > 1\n'
    (tmp_path / "ad").write_bytes(lines)
    ad = AdFile("ad", str(tmp_path / "ad"))
    assert (ad.text("A"), ad.text("F"), ad.number("E")) == ("m\udcff", 'a"b\\c', 60)
    assert [ad.flag(name) for name in ("C", "D", "G", "Absent")] == [True, False, False, False]


@pytest.mark.parametrize("written", ["output", "mover.example.org", "3", "a b", "1/0"])
def test_a_value_that_is_not_a_string_is_not_taken_for_a_missing_one(tmp_path, written):
    (tmp_path / "ad").write_text(f"Name = {written}\n")
    with pytest.raises(TransferError, match="Name in the job ad must be a string, in double quotes"):
        AdFile("job ad", str(tmp_path / "ad")).text("Name")


@pytest.mark.parametrize(
    "gap", [b"\n", b" " * 300_000, b"// " + AD * 10_000 + b"\n", b"/*" + b"*" * 600_000 + b"/"], ids=len
)
def test_an_input_file_is_read_in_steps_that_may_end_anywhere(read, gap):
    ads = [(f"u://h/{number}", "/s/a") for number in range(8000)]
    text = b"".join(b'[ Url = "%b"; LocalFileName = "/s/a" ]' % url.encode() for url, _ in ads)
    assert read(text + gap + text) == ads * 2
    with pytest.raises(TransferError, match=f"at byte {len(text + gap)} is cut short"):
        read(text + gap + AD[:-1])


@pytest.mark.parametrize("last", ["é", 'a\\"b'])
def test_a_list_that_is_read_in_parts_is_whole(tmp_path, last):
    entries = [*(f"u://h/é{number}" for number in range(5000)), last]
    (tmp_path / "ad").write_text(f'A = 1\nInputs = "{", ".join(entries)}"\nB = A + 1\n')
    ad = AdFile("ad", str(tmp_path / "ad"))
    assert [*ad.entries("inputs")] == [entry.replace("\\", "") for entry in entries]
    assert ad.number("B") == 2
