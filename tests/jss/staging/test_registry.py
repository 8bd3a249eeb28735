"""Reading images from a registry."""

import base64
import json
import tarfile

import pytest

from jdl import images
from jss.staging import urls
from muster.errors import MusterError, NotAllowed
from tests.support.registry import digest_of, registry_server


@pytest.fixture
def registry(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/file").write_text("content")
    with registry_server() as registry:
        image, digest = registry.push("lab/tool:latest", tmp_path / "root", "arm64")
        registry.tag, registry.pinned = images.reference(image), images.reference(f"{image}@{digest}")
        yield registry


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("docker://ubuntu", ("", "ubuntu", "")),
        ("docker://lab/tool:1.2", ("", "lab/tool", "1.2")),
        ("docker://my.tool:5000", ("", "my.tool", "5000")),
        ("docker://localhost/a", ("localhost", "a", "")),
        ("oras://r.example:5000/a/b/c:V_1", ("r.example:5000", "a/b/c", "V_1")),
    ],
)
def test_a_reference_has_a_registry_only_if_its_first_part_is_a_host(text, parts):
    assert (reference := images.reference(text))[1:4] == parts and str(reference) == text


@pytest.mark.parametrize("states_digests", [True, False])
def test_a_tag_is_looked_up_without_pulling(registry, states_digests):
    registry.states_digests = states_digests
    assert urls.digest_of(registry.tag._replace(tag=""), False) == registry.pinned.digest
    assert any(method == "GET" and "manifests" in path for method, path, _ in registry.requests) != states_digests


def test_an_archive_has_all_that_its_index_leads_to(registry, tmp_path):
    urls.pull(registry.pinned, "aarch64", False, tmp_path / "image")
    with tarfile.open(tmp_path / "image") as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    blobs = {digest_of(content): content for name, content in files.items() if digest_of(content)[7:] in name}
    manifest = json.loads(blobs.pop(json.loads(files["index.json"])["manifests"][0]["digest"]))
    assert blobs.keys() == {manifest["config"]["digest"], manifest["layers"][0]["digest"]}


def test_what_cannot_be_had_is_named(registry, tmp_path):
    with pytest.raises(MusterError, match="has no such image; check its name and its tag"):
        urls.digest_of(registry.tag._replace(tag="2"), False)
    with pytest.raises(MusterError, match="it has no version for ppc64le"):
        urls.pull(registry.pinned, "ppc64le", False, tmp_path / "image")
    layer = next(digest for digest, (_, kind) in registry.blobs.items() if ".layer." in kind)
    registry.blobs[layer] = b"other", "text/plain"
    with pytest.raises(MusterError, match="does not have its digest"):
        urls.pull(registry.pinned, "aarch64", False, tmp_path / "image")


def test_a_private_image_needs_the_users_login(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    registry.login = "me:secret"
    with pytest.raises(MusterError, match=r"or it is private; .* `apptainer registry login`"):
        urls.digest_of(registry.tag, False)
    (tmp_path / ".docker").mkdir()
    logins = {"auths": {registry.address: {"auth": base64.b64encode(b"me:secret").decode()}}}
    (tmp_path / ".docker/config.json").write_text(json.dumps(logins))
    assert urls.digest_of(registry.tag, False) == registry.pinned.digest


def test_a_stranger_reaches_no_private_registry(registry):
    with pytest.raises(NotAllowed):
        urls.digest_of(registry.tag, True)
    assert not registry.requests
