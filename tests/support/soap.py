"""Talking SOAP to a portal. Every reply is validated against the official schemas, if they are there."""

import ssl
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler
from xml.sax.saxutils import escape

import httpx
from lxml import etree

from muster.bes.soap import NAMESPACES
from tests.support.corpora import SHARED
from tests.support.listeners import listening

SCHEMAS = SHARED / "schemas"
PREFIXES = {**NAMESPACES, "hpcpa": "http://schemas.ggf.org/jsdl/2006/07/jsdl-hpcpa"}
DECLARED = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in PREFIXES.items())
XS = "http://www.w3.org/2001/XMLSchema"


@cache
def catalogue():
    entries = etree.parse(SCHEMAS / "catalog.xml").iterfind("{*}uri")
    return {entry.get("name"): SCHEMAS / entry.get("uri") for entry in entries}


class _Local(etree.Resolver):
    def resolve(self, url, public_id, context):
        if url.endswith(".wsdl"):
            schema = etree.parse(url).find(f".//{{{XS}}}schema")
            return self.resolve_string(etree.tostring(schema), context, base_url=url)
        return self.resolve_filename(str(catalogue()[url]), context) if url in catalogue() else None


@cache
def _schema():
    files = {"bes": "bes-factory.wsdl", "management": "bes-management.wsdl", "wse": "eventing.xsd"}
    imports = "".join(f'<import namespace="{NAMESPACES[p]}" schemaLocation="{SCHEMAS / f}"/>' for p, f in files.items())
    parser = etree.XMLParser(no_network=True)
    parser.resolvers.add(_Local())
    return etree.XMLSchema(etree.fromstring(f'<schema xmlns="{XS}">{imports}</schema>', parser))


def validated(data):
    root = etree.fromstring(data)
    if SCHEMAS.exists():
        _schema().assertValid(root)
        # An envelope's content is only checked if it is known, so this shows that it is.
        for content in root.xpath("soap:Body/*[not(self::m:*)]", namespaces=PREFIXES):
            _schema().assertValid(content)
    return root


def texts(element, path):
    found = element.xpath(f".//{path}", namespaces=PREFIXES)
    return [each if isinstance(each, str) else each.text for each in found]


def xml_of(element, path):
    return etree.tostring(element.find(f".//{path}", PREFIXES), encoding="unicode")


def fault_of(reply):
    """The standard fault's name, or else the code."""
    named = reply.xpath("soap:Body/soap:Fault/detail/*", namespaces=PREFIXES)
    return etree.QName(named[0]).localname if named else "".join(texts(reply, "soap:Fault/faultcode"))


def jsdl(script="true", *, application="", rest=""):
    return f"""<jsdl:JobDefinition {DECLARED}><jsdl:JobDescription>
    <jsdl:JobIdentification><jsdl:JobName>a &lt;job></jsdl:JobName><jsdl:JobProject>p</jsdl:JobProject>
    </jsdl:JobIdentification>
    <jsdl:Application><hpcpa:HPCProfileApplication><hpcpa:Executable>/bin/sh</hpcpa:Executable>
    <hpcpa:Argument>-c</hpcpa:Argument><hpcpa:Argument>{escape(script)}</hpcpa:Argument>{application}
    </hpcpa:HPCProfileApplication></jsdl:Application>{rest}</jsdl:JobDescription></jsdl:JobDefinition>"""


def token(name, password):
    login = f"<wsse:Username>{name}</wsse:Username><wsse:Password>{password}</wsse:Password>"
    content = f"<wsse:UsernameToken>{login}</wsse:UsernameToken>"
    return f'<wsse:Security soap:mustUnderstand="1">{content}</wsse:Security>'


class Caller:
    def __init__(self, url, authority, security="", certificate=None):
        self.url, self.authority, self.security = f"{url}/bes", authority, security
        self._tls = ssl.create_default_context(cafile=authority)
        if certificate:
            self._tls.load_cert_chain(certificate)

    def post(self, content, query="", **options):
        response = httpx.post(
            self.url + query, content=content, verify=self._tls, trust_env=False, timeout=60, **options
        )
        reply = validated(response.content)
        assert response.status_code == (500 if fault_of(reply) else 200)
        return reply

    def call(self, operation, content="", header="", **options):
        header, body = f"<soap:Header>{self.security}{header}</soap:Header>", f"<{operation}>{content}</{operation}>"
        return self.post(f"<soap:Envelope {DECLARED}>{header}<soap:Body>{body}</soap:Body></soap:Envelope>", **options)

    def try_create(self, definition, beside="", header=""):
        document = f"<bes:ActivityDocument>{definition}{beside}</bes:ActivityDocument>"
        return self.call("bes:CreateActivity", document, header)

    def create(self, *parts, **more):
        reply = self.try_create(*parts, **more)
        assert not fault_of(reply), texts(reply, "faultstring")
        return xml_of(reply, "bes:ActivityIdentifier")

    def state(self, activity):
        """And the sub-state."""
        reply = self.call("bes:GetActivityStatuses", activity)
        return (*texts(reply, "bes:ActivityStatus/@state"), *texts(reply, "m:State"))


def uri_of(activity):
    return texts(etree.fromstring(activity), "m:Activity")[0]


class _Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        body, taken = self.rfile.read(int(self.headers["Content-Length"])), self.server.gate.is_set()
        (self.server.heard if taken else self.server.refused).append(body)
        self.send_response(202 if taken else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def event_sink():
    """It takes notices while its gate is open."""
    with listening(_Sink) as sink:
        sink.refused = []
        sink.gate.set()
        sink.states = lambda: [texts(validated(each), "bes:ActivityStatus/@state")[0] for each in sink.heard]
        sink.delivery = f"""<wse:Delivery><wse:NotifyTo><wsa:Address>http://{sink.address}/secret-path</wsa:Address>
        <wsa:ReferenceParameters><m:Mine>7</m:Mine></wsa:ReferenceParameters></wse:NotifyTo></wse:Delivery>"""
        yield sink


def source(url):
    staged = f"<jsdl:FileName>f</jsdl:FileName><jsdl:Source><jsdl:URI>{url}</jsdl:URI></jsdl:Source>"
    return f"<jsdl:DataStaging>{staged}</jsdl:DataStaging>"
