import platform
import subprocess

import pytest
from servers import Bucket, Proxy, s3_server
from support import ROOT, Program


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[[], ["--block-rows", 5]], ids=["usual", "tiny"])
def es(request):
    """The program, at its usual block size and at one that puts a boundary everywhere."""
    return Program(request.param)


@pytest.fixture
def plain():
    """The program at its usual block size only, for cases that are large or have no rows."""
    return Program([])


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    """The library that injects faults; see faults.c."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("faults are injected through glibc's loader")
    library = tmp_path_factory.mktemp("shim") / "faults.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-O1", "-o", library, ROOT / "tests/faults.c", "-ldl"], check=True
    )
    return str(library)


@pytest.fixture(scope="session")
def port():
    with s3_server() as port:
        yield port


@pytest.fixture
def s3(port):
    with Proxy(port) as proxy:
        yield Bucket(port, proxy)
