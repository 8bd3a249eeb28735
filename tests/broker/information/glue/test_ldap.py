"""Reading ads from a real LDAP server."""

import pytest

from jdl import JDLError
from muster_broker.information.glue import ldap
from muster_broker.information.glue.reading import read
from tests.support.corpora import shared
from tests.support.information import FELL, LONG, NEBRASKA, SAMPLES, SHORT, sample, silent_server, slapd, texts
from tests.support.servers import PEM, certify

REFERRAL = "dn: GlueCEUniqueID=far,o=grid\nobjectClass: referral\nobjectClass: GlueCE\nGlueCEUniqueID: far\nref: {}\n"


def search(url, timeout=30, most_bytes=1 << 26):
    return ldap.read(url, timeout, most_bytes)


@pytest.fixture(scope="module")
def bdii(tmp_path_factory):
    text = "\n".join((SAMPLES / name).read_text() for name in ("tarn.ldif", "fell.ldif"))
    with slapd(tmp_path_factory.mktemp("slapd"), text) as url:
        yield url


def test_a_server_gives_the_same_ads_as_its_files(bdii):
    reading = search(bdii)
    assert texts(reading.resources) == texts(sample("tarn.ldif", "fell.ldif"))
    assert [flaw.where.partition(",")[0][-9:] for flaw in reading.flaws] == ["slurm-odd"]


def test_nebraska_gives_the_same_ads_from_a_server(tmp_path):
    path = shared(NEBRASKA)
    with slapd(tmp_path, path.read_text()) as url:
        found = texts(search(f"{url}/mds-vo-name=local,o=grid").resources)
    assert len(found) == 5
    assert found == texts(read(path.read_bytes(), "nebraska").resources)


def test_the_url_gives_the_base_and_the_filter(bdii):
    assert list(search(f"{bdii}/o=glue").resources) == [FELL]
    assert list(search(f"{bdii}/Mds-Vo-name=tarn,o=grid").resources) == [LONG, SHORT]
    assert list(search(f"{bdii}/o=grid??sub?(GlueCEStateStatus=Draining)").resources) == [SHORT]


@pytest.mark.parametrize(
    ("ending", "why"), [("/o=none", "has no o=none"), ("/o=grid??deep", "write it as"), ("/o=grid???((", "filter")]
)
def test_a_wrong_url_is_explained(bdii, ending, why):
    with pytest.raises(JDLError, match=why):
        search(bdii + ending)


def test_an_answer_is_bounded_in_size_and_in_time(bdii):
    with pytest.raises(JDLError, match="larger than"):
        search(bdii, most_bytes=100)
    with silent_server() as port, pytest.raises(JDLError, match=r"within 0\.1 s"):
        search(f"ldap://127.0.0.1:{port}", timeout=0.1)


def test_every_page_is_read_and_no_referral_is_followed(tmp_path, bdii):
    entries = [f"dn: GlueCEUniqueID={n},o=grid\nobjectClass: GlueCE\nGlueCEUniqueID: {n}\n" for n in range(600)]
    with slapd(tmp_path, "\n".join([*entries, REFERRAL.format(f"{bdii}/o=grid")])) as url:
        reading = search(url)
    assert len(reading.resources) == 600
    assert {flaw.why for flaw in reading.flaws} == {"it refers to another server; make that a source"}


def test_part_of_an_answer_is_no_answer(tmp_path):
    with slapd(tmp_path, (SAMPLES / "tarn.ldif").read_text(), 3) as url, pytest.raises(JDLError, match="sizeLimit"):
        search(url)


def test_over_tls_the_server_must_have_a_trusted_certificate(tmp_path, monkeypatch):
    authority = certify("authority")
    (tmp_path / "ca.pem").write_bytes(authority.chain[0].public_bytes(PEM))
    identity = certify("localhost", authority).write(tmp_path / "server.pem")
    with slapd(tmp_path, (SAMPLES / "fell.ldif").read_text(), identity=identity) as url:
        url = url.replace("127.0.0.1", "localhost")
        with pytest.raises(JDLError, match="certificate"):
            search(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert list(search(url).resources) == [FELL]
