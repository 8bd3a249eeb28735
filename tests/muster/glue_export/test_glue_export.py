"""Publishing our own sites as GLUE, and reading that back."""

import pytest
from lxml import etree

import jdl
from muster.glue_export import ldif, xml
from muster.glue_export.sites import Published
from muster_broker.information.glue import ldap
from muster_broker.information.glue.reading import read
from tests.support.corpora import shared
from tests.support.information import LONG, sample, slapd, texts

SITE = {"Kind": "slurm", "TotalCPUs": 64, "FreeCPUs": 0, "CPUsPerNode": 16, "WaitingJobs": 3, "Memory": 2000}
SITE |= {"OpSys": "Linux", "Arch": "x86_64", "MPI": ["mpich"], "MaxWallTime": 3240, "CloseStorage": ["1/a", "b"]}
SITE |= {"GlueCEAccessControlBaseRule": ["VO:ice"], "GlueHostNetworkAdapterOutboundIP": True}
AWKWARD = "ce.example:2119/<ö>,a+b"
ADS = [SITE | {"Name": "site", "CE": AWKWARD}, {"Name": "bare", "TotalCPUs": 1}]
SITES = [*(Published.of(jdl.ClassAd.from_values(each)) for each in ADS), Published.of(sample("tarn.ldif")[LONG].ad)]


@pytest.mark.parametrize("writer", [ldif, xml])
def test_what_is_published_reads_back(writer):
    reading = read(writer.write(SITES).encode(), "published")
    assert (list(reading.resources), reading.flaws) == (["bare", AWKWARD, LONG], ())
    assert {name: reading.resources[AWKWARD].ad.evaluate(name) for name in SITE} == SITE


def test_the_xml_is_valid():
    schema = etree.XMLSchema(etree.parse(shared("schemas/glue2.xsd")))
    schema.assertValid(etree.fromstring(xml.write(SITES).encode()))


def test_a_server_takes_the_ldif(tmp_path):
    text = ldif.write(SITES[1:])
    with slapd(tmp_path, text) as url:
        assert texts(ldap.read(url, 30, 1 << 20).resources) == texts(read(text.encode(), "published").resources)
