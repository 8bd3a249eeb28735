"""Harvested ads, through real daemons and the command line."""

from muster_broker.information.glue.reading import read
from tests.support.information import FELL, LONG, SAMPLES, SHORT, silent_server


def test_published_resources_are_matched_and_a_tied_site_runs_the_job(user):
    with silent_server() as port:
        urls = (SAMPLES / "tarn.ldif").as_uri(), SAMPLES / "fell.xml", f"ldap://127.0.0.1:{port}"
        user.configure({"local": {"cpus": 2, "ce": LONG, "attributes": {"GlueCEInfoLRMSVersion": "mine"}}})
        with user.home.config_file.open("a") as settings:
            settings.writelines(f'\n[[broker.sources]]\nurl = "{url}"\ntimeout = 3600\n' for url in urls)

        def matched(text):
            sets = user.json("match", str(user.write("job.jdl", f'Executable = "/bin/true"; {text}')))["sets"]
            return [member["resource"] for each in sets for member in each["members"]]

        assert matched("Rank = -other.GlueCEStateEstimatedResponseTime;") == [SHORT, FELL, "local"]
        assert matched('JobType = "MPICH"; SubJobType = "mpich"; NodeNumber = 24;')[0] == FELL
        ads = {ad["Name"]: ad for ad in user.json("resources")}
        assert [ads["local"][n] for n in ("TotalCPUs", "GlueCEInfoTotalCPUs", "GlueCEInfoLRMSVersion")] == [
            2,
            320,
            "mine",
        ]
        assert ads["local"]["CloseStorageElements"] == [{"name": "se.tarn.example", "mount": "/data"}]
        assert "you have no site for it" in user.cli("resources").stdout
        assert 'must be a number, not "plenty" (skipped)' in user.cli("sources").stdout
        assert [each["state"] for each in user.json("sources")["sources"]] == ["fresh", "fresh", "reading"]
        published = read(user.cli("resources", "--glue", "xml").stdout.encode(), "published").resources
        assert {name: each.count("TotalCPUs") for name, each in published.items()} == {LONG: 2}

        needs = 'Requirements = Member("NETCDF", other.GlueHostApplicationSoftwareRunTimeEnvironment);'
        assert user.finish(user.submit_script("true", f'VirtualOrganisation = "ocean"; {needs}')).exit_code == 0
        assert "local" not in matched('VirtualOrganisation = "ice";')
