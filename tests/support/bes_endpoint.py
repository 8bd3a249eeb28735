"""A small BES endpoint on loopback with other implementations' habits. It stages and runs its jobs for real.

It says `Cancelled` for `Terminated`, refuses a whole request for one unknown identifier, answers in reverse
order, knows neither the BasicFilter nor idempotent ids, and refuses any extension of JSDL.
"""

import os
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from lxml import etree

fetch = build_opener(ProxyHandler({})).open
ENVELOPE = (
    '<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/" xmlns:a="http://www.w3.org/2005/08/addressing"'
    ' xmlns="http://schemas.ggf.org/bes/2006/08/bes-factory" xmlns:x="urn:example"><e:Body>{}</e:Body></e:Envelope>'
)


class Refusal(Exception):
    pass


class Job:
    def __init__(self, definition, folder, may_start):
        self.definition, self.may_start = definition, may_start
        self.state, self.code, self.process = "Pending", None, None
        self.lock = threading.Lock()
        self.folder = Path(definition.findtext(".//{*}WorkingDirectory") or folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        threading.Thread(target=self.run, daemon=True).start()

    def staged(self, direction):
        for staging in self.definition.iterfind(".//{*}DataStaging"):
            if url := staging.findtext(f"{{*}}{direction}/{{*}}URI"):
                yield self.folder / staging.findtext("{*}FileName"), url

    def run(self):
        self.may_start.wait()
        application = self.definition.find(".//{*}HPCProfileApplication")
        for path, url in self.staged("Source"):
            path.parent.mkdir(parents=True, exist_ok=True)
            with fetch(url) as answer:
                path.write_bytes(answer.read())
        argv = [each.text for each in application.iter("{*}Executable", "{*}Argument")]
        variables = {each.get("name"): each.text for each in application.iter("{*}Environment")}
        with ExitStack() as stack, self.lock:
            if self.state == "Cancelled":
                return
            streams = {
                stream: stack.enter_context(
                    open(self.folder / (application.findtext(f"{{*}}{name}") or os.devnull), mode)
                )
                for stream, name, mode in (("stdin", "Input", "r"), ("stdout", "Output", "a"), ("stderr", "Error", "a"))
            }
            environment = os.environ | variables
            self.process = subprocess.Popen(argv, cwd=self.folder, env=environment, start_new_session=True, **streams)
            self.state = "Running"
        code = self.process.wait()
        if self.state == "Running":
            for path, url in self.staged("Target"):
                if path.exists():
                    fetch(Request(url, iter([path.read_bytes()]), method="PUT")).close()
            self.code, self.state = code, "Finished"

    def cancel(self):
        with self.lock:
            if self.state in ("Pending", "Running"):
                self.state = "Cancelled"
                if self.process and self.process.poll() is None:
                    os.killpg(self.process.pid, signal.SIGKILL)
        return self.state == "Cancelled"


class Endpoint(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.jobs, self.requests = folder, {}, []
        self.url = f"http://127.0.0.1:{self.server_port}/services/bes"
        self.answers_to_lose = 0
        self.system = "Linux"
        self.may_start = threading.Event()
        """While it is clear, jobs wait in the queue with their inputs not fetched."""
        self.may_start.set()
        self.tells_exit_codes = True
        self.lock = threading.Lock()

    def reference(self, name, tag="ActivityIdentifier"):
        parameters = f"<a:ReferenceParameters>\n <x:Id>{name}</x:Id></a:ReferenceParameters>"
        return f"<{tag}><a:Address>{self.url}</a:Address>{parameters}</{tag}>"

    def answer(self, request):
        operation = etree.QName(request).localname
        self.requests.append(request)
        if operation == "CreateActivity":
            if any("muster" in each.tag for each in request.iter()) or len(request[0]) > 1:
                raise Refusal("UnsupportedFeatureFault")
            name = str(len(self.jobs))
            self.jobs[name] = Job(request[0][0], self.folder / name, self.may_start)
            return self.reference(name)
        if operation == "GetFactoryAttributesDocument":
            if len(request):
                raise Refusal("InvalidRequestMessageFault")
            node = f"<OperatingSystem><OperatingSystemName>{self.system}</OperatingSystemName></OperatingSystem>"
            node += "<CPUCount>3.0</CPUCount><PhysicalMemory>4.294967296E9</PhysicalMemory>"
            return (
                "<FactoryResourceAttributesDocument><IsAcceptingNewActivities>1</IsAcceptingNewActivities>"
                f"<CommonName>Other</CommonName><TotalNumberOfActivities>{len(self.jobs)}</TotalNumberOfActivities>"
                + "".join(self.reference(name, "ActivityReference") for name in self.jobs)
                + f"<ContainedResource>{node}</ContainedResource>" * 2
                + "</FactoryResourceAttributesDocument>"
            )
        names = [each.text for each in request.iter("{*}Id")]
        if set(names) - self.jobs.keys():
            raise Refusal("InvalidActivityIdentifierFault")
        answers = (self.reference(name) + self.about(operation, self.jobs[name]) for name in reversed(names))
        return "".join(f"<Response>{each}</Response>" for each in answers)

    def about(self, operation, job):
        if operation == "TerminateActivities":
            return f"<Cancelled>{str(job.cancel()).lower()}</Cancelled>"
        if operation == "GetActivityDocuments":
            return f"<JobDefinition>{etree.tostring(job.definition[0]).decode()}</JobDefinition>"
        state, code = job.state, self.tells_exit_codes and job.code
        return f'<ActivityStatus state="{state}">{f"<x:ExitCode>{code}</x:ExitCode>" * bool(code)}</ActivityStatus>'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = etree.fromstring(self.rfile.read(int(self.headers["Content-Length"]))).find("{*}Body")[0]
        tag = etree.QName(request).localname + "Response"
        try:
            with self.server.lock:
                status, body = 200, f"<{tag}>{self.server.answer(request)}</{tag}>"
        except Refusal as fault:
            text = f"<faultcode>e:Server</faultcode><faultstring>no</faultstring><detail><{fault}/></detail>"
            status, body = 500, f"<e:Fault>{text}</e:Fault>"
        if tag == "CreateActivityResponse" and self.server.answers_to_lose:
            self.server.answers_to_lose -= 1
            return
        self.send_response(status)
        self.end_headers()
        self.wfile.write(ENVELOPE.format(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def other_endpoint(folder):
    with Endpoint(folder) as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield endpoint
        finally:
            endpoint.shutdown()
            for job in endpoint.jobs.values():
                job.cancel()
