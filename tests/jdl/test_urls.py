"""What is shown of a URL, and what its file is called."""

import pytest

from jdl import urls
from muster.errors import Refused
from muster.events import Event

SHOWN = {
    "https://me:p@ss:w@h:8/a:b@c": "https://me:***@h:8/a:b@c",
    "https://h/a?X-Amz-Signature=hush&b=1#c": "https://h/a?***",
    "HTTPS://h?hush": "HTTPS://h?***",
    "https://h/a?mail=me@hush": "https://h/a?***",
    "https://h/a#hush": "https://h/a#***",
    "https://hush@h/a": "https://***@h/a",
    "https://hush:@h/a": "https://***@h/a",
    f"https://{'k' * 40}:x-oauth-basic@h/a": "https://***@h/a",
    "ftp://me:hu/sh@h/a": "ftp://me:***@h/a",
    "ftp://me:/hush@h/a": "ftp://me:***@h/a",
    "http://me:hu?s#h@[::1]:80/a": "http://me:***@[::1]:80/a",
    "gsiftp://me:hush@h/a": "gsiftp://me:***@h/a",
    f"https://h:1/{'a' * 48}/in0/f": "https://h:1/***/in0/f",
}
HARMLESS = ["sftp://me@h:22/a@b", "ftp://me@h/a", "http://[::1]/a@b", "http://h/a#2", "file:///a?b", "lfn:/a"]


@pytest.mark.parametrize(("url", "shown"), [*SHOWN.items(), *zip(HARMLESS, HARMLESS, strict=True)])
def test_a_url_is_shown_without_its_secrets_alone_and_in_text(url, shown):
    assert urls.redacted(url) == urls.redacted(shown) == shown
    for text in ("cannot fetch {0}: 404", '{{"{0}", "{0}"}}', "curl '{0}' ({0}).", "{0} refused it", "http://h/a,{0}"):
        assert urls.scrubbed(text.format(url)) == text.format(shown)
    assert (
        str(Refused(f"see {url}")) == Event("", 0, "jss", "Abort", {"a": f"see {url}"}).details["a"] == f"see {shown}"
    )


def test_a_quoted_url_may_hold_spaces():
    assert urls.scrubbed('A = "ftp://me:two words@h/a";') == 'A = "ftp://me:***@h/a";'
    assert urls.scrubbed('"http://h/a http://me:hush@h/b"') == '"http://h/a http://me:***@h/b"'


def test_only_the_host_of_a_webhook_is_shown():
    assert urls.without_paths("https://me:hush@h:8/T0/hush?hush") == "https://h:8/***"
    assert urls.without_paths("curl -d @- 'https://h/hush' || true") == "curl -d @- 'https://h/***' || true"


def test_a_url_that_was_copied_from_a_display_is_refused():
    for url in ("https://h/a?***", "ftp://me:***@h/a", "https://***@h/a"):
        assert "was hidden" in urls.fault(url)


def test_a_query_is_no_part_of_a_files_name():
    names = {"http://h/get/?id=3": "get", "http://h/a%20b?id=3": "a b", "http://h?id=3": "download", "http://h/a/": ""}
    assert {url: urls.file_name(url) for url in names} == names
