"""The BES endpoint of a real portal, over TLS."""

import os
import re
import signal
from contextlib import ExitStack

import pytest
import requests
import zeep
from lxml import etree
from zeep.wsse.username import UsernameToken

from muster.bes import BESClient, Fault, UnknownActivity
from muster.bes.definition import add_umask
from muster.bes.outputs import kept_at
from muster.bes.soap import NAMESPACES, tag
from muster.security.keys import scheduler_id
from muster_testbed.grid import until
from tests.support import soap
from tests.support.harness import free_port
from tests.support.portal import running_portal
from tests.support.servers import certify, http_server
from tests.support.soap import Caller, event_sink, fault_of, jsdl, texts, token, uri_of, xml_of

pytestmark = pytest.mark.xdist_group("bes-endpoint")
needs_shared = pytest.mark.skipif(not soap.SCHEMAS.exists(), reason="needs the official schemas")

SITES = {"here": {"cpus": 2}}
NOWHERE = (
    "<jsdl:Resources><jsdl:CandidateHosts><jsdl:HostName>none</jsdl:HostName></jsdl:CandidateHosts></jsdl:Resources>"
)


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("bes"), certify("authority")
    ca, host = authority.write(folder / "ca.pem"), certify("localhost", authority).write(folder / "host.pem")
    port = free_port()
    url = f"https://localhost:{port}"
    options = ("--cert", host, "--key", host, "--client-ca", ca, "--port", port, "--public-url", url)
    with (
        running_portal(folder, ["ada", "bob"], options=options, sites=SITES, trusted=["ada"], admins=["bob"]) as portal,
        ExitStack() as stack,
    ):

        def restart():
            portal.process.kill()
            portal.process.wait()
            portal.process = stack.enter_context(portal.host.start("portal", "serve", *options, stderr=log))
            stack.callback(portal.process.terminate)
            assert portal.process.stdout.readline()

        log = stack.enter_context(open(portal.host.folder / "log", "a"))
        portal.restart, portal.ca, portal.authority = restart, ca, authority
        portal.settings = portal.host.home.folder("portal") / "bes.toml"
        yield portal
    assert "Traceback" not in (portal.host.folder / "log").read_text()


@pytest.fixture(scope="module")
def ada(portal):
    return Caller(portal.url, portal.ca, token("ada", portal.users["ada"].password))


@pytest.fixture(scope="module")
def bob(portal):
    return Caller(portal.url, portal.ca, token("bob", portal.users["bob"].token))


@pytest.fixture
def sink(portal):
    portal.settings.write_text('sinks = ["127.0.0.1"]')
    with event_sink() as sink:
        yield sink
    portal.settings.unlink(missing_ok=True)
    assert "secret-path" not in (portal.host.folder / "log").read_text()


def ending(caller, activity):
    return until(lambda: (state := caller.state(activity))[0] not in ("Pending", "Running") and state)


class Offline(zeep.Transport):
    """It loads files and the portal's own WSDL, and nothing else."""

    def __init__(self, caller):
        super().__init__(session=requests.Session())
        self.session.verify, self.session.trust_env, self._own = str(caller.authority), False, f"{caller.url}?wsdl"

    def load(self, url):
        if url == self._own or url.startswith("/"):
            return super().load(url)
        return soap.catalogue()[url].read_bytes()

    def post(self, *request):
        response = super().post(*request)
        soap.validated(response.content)
        return response


@pytest.mark.parametrize("official", [pytest.param(True, marks=needs_shared, id="official"), False])
def test_zeep_drives_a_job_through_its_life(portal, ada, official, tmp_path):
    def service(file, prefix, name):
        wsdl = str(soap.SCHEMAS / file) if official else f"{ada.url}?wsdl"
        client = zeep.Client(wsdl, transport=Offline(ada), wsse=UsernameToken("ada", portal.users["ada"].password))
        if official:
            return client, client.create_service(tag(f"{prefix}:{name}Binding"), ada.url)
        return client, client.bind("Muster", f"{name}Port")

    def document(script):
        element = client.get_element(tag("jsdl:JobDefinition"))
        return {"JobDefinition": element.parse(etree.fromstring(jsdl(script)), client.wsdl.types)}

    def create(script):
        return factory.CreateActivity(ActivityDocument=document(script)).ActivityIdentifier

    def state(activity):
        return factory.GetActivityStatuses(ActivityIdentifier=[activity]).Response[0].ActivityStatus.state

    client, factory = service("bes-factory.wsdl", "bes", "BESFactory")
    _, management = service("bes-management.wsdl", "management", "BESManagement")
    short, long = create(f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"), create("sleep 600")
    until(lambda: state(short) == "Running")
    (tmp_path / "go").touch()
    until(lambda: state(short) == "Finished")
    late, ended = factory.TerminateActivities(ActivityIdentifier=[short, long]).Response
    assert (late.Terminated, late.Fault.faultstring) == (False, "it is Finished already")
    assert (ended.Terminated, state(long)) == (True, "Cancelled")
    definition = factory.GetActivityDocuments(ActivityIdentifier=[long]).Response[0].JobDefinition
    if official:
        assert definition.JobDescription.JobIdentification.JobName == "a <job>"
    else:
        assert texts(definition._value_1[0], "jsdl:JobName") == ["a <job>"]

    management.StopAcceptingNewActivities()
    attributes = factory.GetFactoryAttributesDocument().FactoryResourceAttributesDocument
    with pytest.raises(zeep.exceptions.Fault) as refusal:
        create("true")
    management.StartAcceptingNewActivities()
    assert refusal.value.detail[0].tag == tag("bes:NotAcceptingNewActivitiesFault")
    assert not attributes.IsAcceptingNewActivities
    assert [(site.ResourceName, site.CPUCount) for site in attributes.ContainedResource] == [("here", 2)]
    assert state(attributes.ActivityReference[-1]) == "Cancelled"


@needs_shared
def test_the_recorded_requests_get_right_answers(portal, ada):
    folder = soap.SHARED / "corpus/bes/graingert_gridsam/recorded"
    login = ("ada", portal.users["ada"].password)

    def replay(operation, uri="job-1"):
        action = re.search("SOAPAction: (.*)", (folder / f"{operation}.request.headers").read_text())[1]
        text = (folder / f"{operation}.request.xml").read_text().replace("job-1", uri)
        return ada.post(text, auth=login, headers={"SOAPAction": action, "Content-Type": "text/xml"})

    def accepting():
        return texts(replay("GetFactoryAttributesDocument"), "bes:IsAcceptingNewActivities")

    # With no site to run on, the recorded command never runs.
    config = portal.users["ada"].home.config_file
    before = config.read_text()
    config.write_text(f'{before}\n[sites.here.attributes]\nRequirements = "false"\n')
    until(lambda: "false" in str(portal.users["ada"].client.resources()["here"]["Requirements"]).lower())
    (uri,) = texts(replay("CreateActivity"), "m:Activity")
    assert texts(replay("GetActivityStatuses", uri), "bes:ActivityStatus/@state") == ["Pending"]
    assert texts(replay("GetActivityDocuments", uri), "jsdl:JobName") == ["netstat"]
    assert texts(replay("TerminateActivities", uri), "bes:Terminated") == ["true"]
    config.write_text(before)
    assert texts(replay("GetActivityStatuses", uri), "bes:ActivityStatus/@state") == ["Cancelled"]
    assert texts(replay("GetActivityStatuses"), "bes:InvalidActivityIdentifierFault/bes:Message")
    assert (fault_of(replay("StopAcceptingNewActivities")), accepting()) == ("", ["false"])
    assert (fault_of(replay("StartAcceptingNewActivities")), accepting()) == ("", ["true"])


def test_each_kind_of_credential(portal, ada, tmp_path):
    def count(caller, **options):
        reply = caller.call("bes:GetFactoryAttributesDocument", **options)
        assert fault_of(reply) != "soap:Server", texts(reply, "faultstring")
        return fault_of(reply) or texts(reply, "m:Activity")[-1]

    def holding(name):
        return Caller(portal.url, portal.ca, certificate=certify(name, portal.authority).write(tmp_path / name))

    hers, nobody = uri_of(ada.create(jsdl())), Caller(portal.url, portal.ca)
    portal.host.cli("portal", "user", "tie", "ada", "--subject", "/O=Test/CN=Ada")
    assert count(holding("Ada")) == hers
    assert count(nobody, headers={"Authorization": f"Bearer {portal.users['ada'].token}"}) == hers
    assert count(nobody, auth=("ada", portal.users["ada"].password)) == hers
    for stranger in (nobody, holding("Eve"), Caller(portal.url, portal.ca, token("ada", portal.users["bob"].token))):
        assert count(stranger) == "NotAuthorizedFault"


def test_a_second_user_reaches_none_of_it(ada, bob, sink):
    activity = ada.create(jsdl(rest=NOWHERE))
    for operation in ("GetActivityStatuses", "TerminateActivities", "GetActivityDocuments"):
        assert texts(bob.call(f"bes:{operation}", activity), "bes:Response//bes:UnknownActivityIdentifierFault/*")
    assert uri_of(activity) not in texts(bob.call("bes:GetFactoryAttributesDocument"), "m:Activity")
    request = f"{sink.delivery}<wse:Filter>{activity}</wse:Filter>"
    assert fault_of(bob.call("wse:Subscribe", request)) == "InvalidActivityIdentifierFault"
    subscription = xml_of(ada.call("wse:Subscribe", request), "wse:Identifier")
    assert fault_of(bob.call("wse:Unsubscribe", header=subscription)) == "wsa:DestinationUnreachable"
    assert ada.state(activity)[0] == "Pending"
    ada.call("bes:TerminateActivities", activity)
    assert until(sink.states) == ["Cancelled"]


def test_the_profiles_elements_and_staging_with_a_credential(ada, tmp_path):
    with http_server(tmp_path / "web") as web:
        web.login = "me:s3/cr@t"
        (web.root / "in").write_text("hello ")
        login = "<wsse:Username>me</wsse:Username><wsse:Password>s3/cr@t</wsse:Password>"
        staging = "".join(
            f"""<jsdl:DataStaging><jsdl:FileName>{name}</jsdl:FileName><jsdl:CreationFlag>overwrite</jsdl:CreationFlag>
            <jsdl:{end}><jsdl:URI>{web.url(name)}</jsdl:URI></jsdl:{end}>
            <Credential xmlns="http://schemas.ogf.org/hpcp/2007/11/ac"><wsse:UsernameToken>{login}</wsse:UsernameToken>
            </Credential></jsdl:DataStaging>"""
            for name, end in (("in", "Source"), ("out", "Target"))
        )
        (architecture,) = set(texts(ada.call("bes:GetFactoryAttributesDocument"), "jsdl:CPUArchitectureName"))
        resources = f"""<jsdl:Resources><jsdl:CandidateHosts><jsdl:HostName>here</jsdl:HostName></jsdl:CandidateHosts>
        <jsdl:ExclusiveExecution>true</jsdl:ExclusiveExecution><jsdl:OperatingSystem><jsdl:OperatingSystemType>
        <jsdl:OperatingSystemName>LINUX</jsdl:OperatingSystemName></jsdl:OperatingSystemType></jsdl:OperatingSystem>
        <jsdl:CPUArchitecture><jsdl:CPUArchitectureName>{architecture}</jsdl:CPUArchitectureName></jsdl:CPUArchitecture>
        <jsdl:TotalCPUCount><jsdl:Exact>2</jsdl:Exact></jsdl:TotalCPUCount></jsdl:Resources>"""
        application = """<hpcpa:Input>in</hpcpa:Input><hpcpa:Output>out</hpcpa:Output><hpcpa:Error>err</hpcpa:Error>
        <hpcpa:Environment name="WHO">you</hpcpa:Environment><hpcpa:UserName>ada</hpcpa:UserName>"""
        activity = ada.create(jsdl("cat; echo $WHO", application=application, rest=resources + staging))
        assert ending(ada, activity) == ("Finished", "done")
        assert (web.root / "out").read_text() == "hello you\n"
    document = ada.call("bes:GetActivityDocuments", activity)
    assert texts(document, "jsdl:URI") == [web.url("in"), web.url("out")]
    assert b"s3" not in etree.tostring(document.find(".//bes:JobDefinition", NAMESPACES))


def test_an_end_stays_though_the_job_is_resubmitted_and_purged(portal, ada, tmp_path):
    user = portal.users["ada"]
    activity = ada.create(jsdl(f"mkdir {tmp_path}/first && exit 3; true"))
    job = uri_of(activity)
    assert user.finish(job).state == "failed"
    user.client.resubmit(job)
    assert user.finish(job).state == "done"
    assert ada.state(activity) == ("Failed", "failed")
    assert user.client.purge(job)[0].ok
    assert texts(ada.call("bes:GetActivityStatuses", activity), "m:ExitCode") == ["3"]


def test_a_sweep_is_one_activity(ada):
    sweep = """<s:Sweep xmlns:s="http://schemas.ogf.org/jsdl/2009/03/sweep"><s:Assignment><s:DocumentNode>
    <s:NamespaceBinding ns="http://schemas.ggf.org/jsdl/2006/07/jsdl-hpcpa" prefix="h"/>
    <s:Match>//h:Argument[2]</s:Match>
    </s:DocumentNode><Values xmlns="http://schemas.ogf.org/jsdl/2009/03/sweep/functions"><Value>true</Value>
    <Value>false</Value></Values></s:Assignment></s:Sweep></jsdl:JobDefinition>"""
    assert ending(ada, ada.create(jsdl().replace("</jsdl:JobDefinition>", sweep)))[0] == "Failed"


def test_a_job_whose_retries_are_used_up_is_aborted(portal, ada):
    activity = ada.create(jsdl("sleep 600"))
    until(lambda: ada.state(activity)[0] == "Running")
    os.kill(portal.users["ada"].client.pilots()[0].pid, signal.SIGKILL)
    assert ending(ada, activity) == ("Failed", "aborted")


def test_our_own_client_with_the_other_termination_flag(portal, ada):
    other = BESClient(f"{ada.url}?flag=Cancelled", username="ada", password=portal.users["ada"].token, ca=portal.ca)
    activity = other.create(etree.fromstring(jsdl(rest=NOWHERE)))
    assert other.terminate([activity]) == [True]


def test_creation_is_idempotent(ada):
    def identified(key):
        return f"<extensions:IdempotentActivityID>urn:{key}</extensions:IdempotentActivityID>"

    first, message = ada.create(jsdl(), identified("a")), "<wsa:MessageID>urn:b</wsa:MessageID>"
    assert ada.create(jsdl(), identified("a"), message) == first
    assert fault_of(ada.try_create(jsdl("false"), identified("a"))) == "InvalidRequestMessageFault"
    assert ada.create(jsdl(), header=message) == ada.create(jsdl(), header=message) != first
    reply = ada.try_create(jsdl(), header=message)
    assert texts(reply, "wsa:RelatesTo") == ["urn:b"]
    assert texts(reply, "wsa:Action") == [f"{NAMESPACES['bes']}/BESFactoryPortType/CreateActivityResponse"]


def test_a_cycle_is_refused(portal, ada):
    own = scheduler_id(portal.users["ada"].home.key_file)
    reply = ada.try_create(jsdl(), header=f"<m:Via><m:Scheduler>{own}</m:Scheduler></m:Via>")
    assert texts(reply, "bes:InvalidElement") == ["Via"]
    assert "cycle" in texts(reply, "faultstring")[0]


@pytest.mark.parametrize(
    ("definition", "beside", "feature"),
    [
        (jsdl(application="<hpcpa:UserName>root</hpcpa:UserName>"), "", "UserName"),
        (jsdl(rest='<Teleport xmlns="urn:other"/>'), "", "Teleport"),
        (jsdl(rest="<jsdl:Resources><jsdl:TotalDiskSpace/></jsdl:Resources>"), "", "TotalDiskSpace"),
        (jsdl(rest=soap.source("gsiftp://localhost/f")), "", "gsiftp"),
        (jsdl(), "<extensions:TerminationTime/>", "TerminationTime"),
    ],
    ids=lambda value: value if value.isalpha() else "",
)
def test_what_is_unsupported_is_named(ada, definition, beside, feature):
    assert texts(ada.try_create(definition, beside), "bes:UnsupportedFeatureFault/bes:Feature") == [feature]


def test_staging_needs_an_agent_that_trusts_the_portal(bob, tmp_path):
    reply = bob.try_create(jsdl(rest=soap.source(tmp_path.as_uri())))
    assert fault_of(reply) == "InvalidRequestMessageFault"
    assert "--trusted" in texts(reply, "faultstring")[0]


def test_bad_requests_get_faults(portal, ada):
    own_file = portal.host.write("notes", "private")
    body = "<soap:Body><bes:GetActivityStatuses>&b;</bes:GetActivityStatuses></soap:Body>"
    invalid = [
        ada.post("<unclosed"),
        ada.post(f'<!DOCTYPE a [<!ENTITY b "c">]><soap:Envelope {soap.DECLARED}>{body}</soap:Envelope>'),
        ada.post("<a>" * 5000 + "</a>" * 5000),
        ada.call("bes:Dance"),
        ada.call("bes:CreateActivity"),
        ada.try_create("<jsdl:JobDefinition/>"),
        ada.try_create(jsdl(rest=soap.source(own_file))),
        ada.call("bes:GetActivityStatuses", "<bes:ActivityIdentifier/>" * 1001),
        ada.call("bes:GetFactoryAttributesDocument", "<hpcp:BasicFilter><hpcp:Cats/></hpcp:BasicFilter>"),
    ]
    assert list(map(fault_of, invalid)) == ["InvalidRequestMessageFault"] * len(invalid)
    assert (
        fault_of(ada.call("bes:GetActivityStatuses", header='<m:X soap:mustUnderstand="1"/>')) == "soap:MustUnderstand"
    )
    newer = '<Envelope xmlns="http://www.w3.org/2003/05/soap-envelope"><Body><a/></Body></Envelope>'
    assert fault_of(ada.post(newer)) == "soap:VersionMismatch"


@pytest.mark.parametrize(("activities", "resources"), [("true", "false"), ("0", "1")])
def test_the_basic_filter(ada, activities, resources):
    ada.create(jsdl())
    wanted = f"""<hpcp:BasicFilter><hpcp:ActivityReferences>{activities}</hpcp:ActivityReferences>
    <hpcp:ContainedResources>{resources}</hpcp:ContainedResources></hpcp:BasicFilter>"""
    reply = ada.call("bes:GetFactoryAttributesDocument", wanted)
    listed = bool(texts(reply, "bes:ActivityReference")), bool(texts(reply, "bes:ContainedResource"))
    assert listed == (activities == "true", resources == "1")
    assert texts(reply, "bes:TotalNumberOfContainedResources") == ["1"]


def test_notices_and_an_administrators_stop_survive_a_restart(portal, ada, bob, sink, tmp_path):
    sink.gate.clear()
    script = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    ada.create(jsdl(script), f"<wse:Subscribe>{sink.delivery}</wse:Subscribe>")
    bob.call("management:StopAcceptingNewActivities")
    until(lambda: sink.refused)
    portal.restart()
    sink.gate.set()
    (tmp_path / "go").touch()
    refusals = fault_of(ada.try_create(jsdl())), fault_of(ada.call("management:StartAcceptingNewActivities"))
    bob.call("management:StartAcceptingNewActivities")
    assert refusals == ("NotAcceptingNewActivitiesFault", "NotAuthorizedFault")
    until(lambda: "Finished" in sink.states())
    assert sink.states() == ["Pending", "Running", "Finished"]
    assert texts(soap.validated(sink.heard[0]), "soap:Header/m:Mine") == ["7"]


def test_a_subscription_to_every_activity_is_renewed_and_ended(portal, bob, sink):
    reply = bob.call("wse:Subscribe", f"{sink.delivery}<wse:Expires>PT1H</wse:Expires>")
    manager, first = xml_of(reply, "wse:Identifier"), texts(reply, "wse:Expires")
    renewed = texts(bob.call("wse:Renew", "<wse:Expires>P1D</wse:Expires>", manager), "wse:Expires")
    assert first < renewed == texts(bob.call("wse:GetStatus", header=manager), "wse:Expires")
    portal.users["bob"].client.cancel(uri_of(bob.create(jsdl(rest=NOWHERE))))
    until(lambda: sink.states() == ["Pending", "Cancelled"])
    assert not fault_of(bob.call("wse:Unsubscribe", header=manager))
    assert fault_of(bob.call("wse:GetStatus", header=manager)) == "wsa:DestinationUnreachable"


def test_a_sink_on_loopback_needs_the_administrators_leave(portal, ada, sink):
    portal.settings.unlink()
    assert fault_of(ada.call("wse:Subscribe", sink.delivery)) == "wse:EventSourceUnableToProcess"


def test_outputs_are_fetched_by_their_owner_alone_once_the_activity_has_ended(portal, tmp_path):
    ada, bob = (
        BESClient(f"{portal.url}/bes", username=name, password=portal.users[name].token, ca=portal.ca)
        for name in ("ada", "bob")
    )
    script = f"until [ -e {tmp_path}/gate ]; do sleep 0.1; done; mkdir out; cd out; seq 2000000 | tee a | split -l 9000"
    definition = etree.fromstring(
        jsdl(script, rest="<jsdl:DataStaging><jsdl:FileName>out</jsdl:FileName></jsdl:DataStaging>")
    )
    add_umask(definition, 0o027)
    activity = ada.create(definition)
    with pytest.raises(Fault, match="no outputs until it ends"):
        ada.outputs(activity)
    (tmp_path / "gate").touch()
    until(lambda: ada.statuses([activity])[0].state.ended)
    entries, read = kept_at(ada, activity)
    files = [each for each in entries if each.size]
    whole, *parts = (b"".join(read(each.key, at) for at in range(0, each.size, 1 << 20)) for each in files)
    assert (whole == b"".join(parts), len(whole), {each.mode for each in files}) == (True, 14888896, {0o640})
    with pytest.raises(UnknownActivity):
        bob.read_outputs(activity, [(files[0].key, 0)])
    for place in (("0/0.0", 0), (files[0].key, -1)):
        with pytest.raises(Fault, match="needs the key of a stored output"):
            ada.read_outputs(activity, [place])
    definition[-1].text = "9"
    with pytest.raises(Fault, match="octal"):
        ada.create(definition)
