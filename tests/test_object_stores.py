"""Inputs and outputs in a real S3 server, behind a proxy that delays, drops and refuses."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote_plus

import numpy as np
import pandas as pd
import pytest
from servers import AZURITE, SECRET, Proxy, azure_server
from support import close, commands, lapack, lists, named, rows, save, shell, visible

pytestmark = pytest.mark.xdist_group("store")
X = rows(3000, 8)


def test_every_format(s3):
    text = pd.DataFrame(named(X)).to_csv(index=False).encode()
    urls = [s3.put(f"x.{name}", X) for name in ("parquet", "npy", "arrow", "arrows", "npz")]
    urls += [s3.put("v.parquet", {"v": lists(X)}), s3.put("f.npy", np.asfortranarray(X))]
    for url in [*urls, s3.put("x.csv", text), s3.put("a b+c%20#?.csv.gz", gzip.compress(text))]:
        close(s3.variances(url), lapack(X))
    for method in ("gram", "krylov"):
        close(
            s3.variances(s3.put("wide.npy", X.T.copy()), "-k", 3, "--method", method), lapack(X.T)[:3], 1e-6
        )


def test_a_prefix_is_a_folder(s3):
    for day in range(3):
        s3.put(f"t/day={day}/p.parquet", X[1000 * day :][:1000])
    for key in ("t/", "t/day=0/", "t/_SUCCESS", "t/_temporary/0/p.parquet", "t/README.md", "t2/p.parquet"):
        s3.put(key, b"" if key.endswith("/") else b"junk")
    for url in ("t", "t/", "t/*/*.parquet", "t/day=?"):
        close(s3.variances(f"{s3.url}/{url}"), lapack(X))
    close(s3.variances(f"{s3.url}/t", "--where", "day>=1"), lapack(X[1000:]))
    s3.fails("fit", f"{s3.url}/t", f"{s3.url}/t/day=1/p.parquet", saying="twice")
    s3.fails("fit", f"{s3.url}/absent", saying=["absent", "no such"])
    s3.fails("fit", "s3://absent-bucket/t/", saying="NoSuchBucket")
    s3.put("t/_delta_log/0.json", b"{}")
    for url in ("t", "t/day=1/"):
        s3.fails("fit", f"{s3.url}/{url}", saying="Delta")


def test_models_states_and_scores_go_to_the_bucket(s3):
    urls, model = [s3.put(f"in/day={day}/p.parquet", X[day::2]) for day in (0, 1)], f"{s3.url}/model"
    for day, url in enumerate(urls):
        s3("accumulate", url, "-o", f"{s3.url}/states/{day}")
    close(s3.variances(f"{s3.url}/states/", "-k", 3, "-o", model), lapack(X)[:3])
    s3.fails("fit", f"{s3.url}/states/0", urls[0], saying="twice")
    (
        s3("transform", model, f"{s3.url}/in", "-o", f"{s3.url}/out/"),
        s3("transform", model, *urls, "-o", f"{s3.url}/y.npy"),
    )
    close(np.load(s3.get("y.npy")).var(axis=0, ddof=1), lapack(X)[:3])
    close(pd.read_parquet(s3.get("out/day=1/p.parquet")), np.load(s3.get("y.npy"))[1500:])
    assert [key for key in s3.keys() if key.startswith("out")] == [
        "out/_SUCCESS",
        "out/day=0/p.parquet",
        "out/day=1/p.parquet",
    ]
    s3.fails("transform", model, urls[0], "-o", urls[0], saying="overwrite")
    s3.fails("export", model, "--to", "csv", "-o", model, saying="overwrite")
    s3.fails("fit", urls[0], "-o", "s3://absent-bucket/model", saying="NoSuchBucket")
    assert not any(SECRET.encode() in s3.get(key).read() for key in s3.keys())


def test_a_large_output_appears_whole_or_not_at_all(s3):
    x = rows(150_000, 16)
    s3("fit", save("x.npy", x), "-o", "m"), s3.put("y.npy", b"old")
    s3.proxy.fault = lambda _, request: 400 if "partNumber=2" in request.path else None
    s3.fails("transform", "m", "x.npy", "-o", f"{s3.url}/y.npy", saying="400")
    assert s3.get("y.npy").read() == b"old" and "Uploads" not in s3.client.list_multipart_uploads(
        Bucket=s3.name
    )
    s3.proxy.fault = lambda number, request: 503 if number % 3 == 0 else None
    s3("transform", "m", "x.npy", "-o", f"{s3.url}/y.npy")
    close(np.load(s3.get("y.npy")).var(axis=0, ddof=1), lapack(x))
    save("parts/a.npy", x[:9]), save("parts/b.npy", x[:9] * np.nan)
    s3.fails("transform", "m", "parts", "-o", f"{s3.url}/out/", saying="missing")
    assert [key for key in s3.keys() if not key.startswith(".")] == ["y.npy"]


@pytest.mark.parametrize("name", ["npy", "parquet", "csv"])
def test_a_run_into_a_bucket_resumes_and_needs_no_disk(s3, name):
    s3("fit", save("in/a.npy", X), "-o", "m"), save("in/b.npy", X * np.nan)
    s3.env["TMPDIR"], job = "/absent", ("transform", "m", "in", "-o", f"{s3.url}/out.{name}/")
    s3.fails(*job, saying="missing")
    assert not any(key.startswith("out") for key in s3.keys())
    save("in/b.npy", X)
    assert [s3.json(*job)["files_reused"] for _ in range(2)] == [1, 2]
    assert [key for key in s3.keys() if "/_" not in key] == [f"out.{name}/{file}.{name}" for file in "ab"]
    assert s3.fit(f"{s3.url}/out.{name}/")["rows"] == 6000
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=s3.name)
    s3.put(f"out.{name}/a.{name}", b"spoilt")
    assert s3.json(*job)["files_reused"] == 1


def test_an_upload_that_the_store_has_dropped_is_made_again(s3):
    s3("fit", save("in/a.npy", X), "-o", "m"), save("in/b.npy", X * np.nan)
    job = ("transform", "m", "in", "-o", f"{s3.url}/out/")
    s3.fails(*job, saying="missing"), save("in/b.npy", X)
    s3.proxy.fault = lambda _, request: (
        404 if request.command == "POST" and "uploadId" in request.path else None
    )
    s3.fails(*job, saying="run again", status=75)
    s3.proxy.fault = lambda *_: None
    assert s3.json(*job)["rows"] == 6000


def test_shards_that_run_at_once(s3):
    for day in range(5):
        s3.put(f"t/day={day}/p.parquet", X[day::5])
    s3("fit", f"{s3.url}/t", "-o", "m")
    job = ("transform", "m", f"{s3.url}/t", "-o", f"{s3.url}/out/", "--shard")
    assert not s3.json(*job, "0/4")["complete"] and "out/_SUCCESS" not in s3.keys()
    others = [subprocess.Popen(s3.command(*job, f"{shard}/4"), env=s3.env) for shard in (1, 2, 3)]
    assert [other.wait() for other in others] == [0, 0, 0] and "out/_SUCCESS" in s3.keys()
    close(s3.variances(f"{s3.url}/out/"), lapack(X))


def test_only_the_prefixes_that_can_match_are_listed(s3):
    for place, (year, month) in enumerate([(2024, 12), (2025, 11), (2025, 12), (2026, 1)]):
        s3.put(f"t/year={year}/month={month}/p.parquet", X[place::4])
    assert s3.fit(f"{s3.url}/t", "--where", "year,month>=2025,12")["rows"] == 1500
    asked = [unquote_plus(path) for _, path, _ in s3.proxy.requests]
    assert not any("2024" in path or "month=11" in path for path in asked)
    assert all("delimiter" in path for path in asked if re.search("prefix=t/(&|$)", path))
    s3.fails("fit", f"{s3.url}/t", "--where", "year>2030", saying="--where")


def test_row_groups_that_cannot_match_are_not_fetched(s3):
    x = rows(200_000, 8)
    url = s3.put("x.parquet", {"id": np.arange(len(x)), **named(x)}, row_group_size=10_000)
    close(s3.variances(url, "--exclude", "id", "--where", "id>=185000"), lapack(x[185_000:]))
    assert s3.proxy.bytes_asked() < x.nbytes / 4


def round_trip(program, url, env, *outputs):
    x = rows(150_000, 16)
    for day in (0, 1):
        save(f"t/day={day}/p.parquet", x[day::2])
    program("fit", "t", "-o", f"{url}/model", env=env)
    for output in outputs:
        program("transform", f"{url}/model", "t", "-o", f"{url}/{output}", env=env)
        close(program.variances(f"{url}/{output}", env=env), lapack(x))


def test_google_storage(s3, plain):
    """Google's XML interface is modelled on S3's. Its deletes, which a folder of scores needs, are not."""
    url, env = f"gs://{s3.name}", {"GOOGLE_BASE_URL": s3.proxy.url, "GOOGLE_BEARER_TOKEN": "dummy"}
    round_trip(plain, url, env, "scores.npy")
    s3.put("t/day=0/p.parquet", X[:100]), s3.put("t/day=1/p.parquet", X[100:])
    close(plain.variances(f"{url}/t", "--where", "day=1", env=env), lapack(X[100:]))


@pytest.mark.skipif(not AZURITE.exists(), reason="Azure's emulator needs Node.js")
def test_azure_storage(plain):
    with azure_server("lake") as env:
        round_trip(plain, "az://lake", env, "scores/", "scores.npy")
        assert plain.fit("az://lake/scores", "--where", "day=1", env=env)["rows"] == 75_000


def test_only_the_needed_bytes_are_fetched_and_many_at_once(s3):
    x, s3.proxy.delay = rows(60_000, 20), 0.05
    url = s3.put("x.parquet", x, use_dictionary=False, row_group_size=20_000)
    close(s3.variances(url, "--columns", "c2,c11"), lapack(x[:, [2, 11]]))
    assert s3.proxy.bytes_asked() < 0.15 * x.nbytes and s3.proxy.most_waiting >= 6
    s3.proxy.requests.clear()
    close(s3.variances(url, "--memory", "80M"), lapack(x))
    assert s3.proxy.bytes_asked() < 1.05 * x.nbytes
    url, s3.proxy.delay = s3.put("groups.parquet", x, use_dictionary=False, row_group_size=400), 0
    s3.proxy.requests.clear()
    assert s3.fit(url, "--sample", 300)["rows"] == 300 and s3.proxy.bytes_asked() < 0.4 * x.nbytes


def test_a_row_group_larger_than_the_budget_for_fetching(s3):
    x = rows(400_000, 12)
    close(
        s3.variances(s3.put("x.parquet", x, use_dictionary=False), "--memory", "100M", "--threads", 1),
        lapack(x),
    )


@pytest.mark.parametrize("fault", [503, "drop", "cut"])
def test_passing_faults_are_retried(s3, fault):
    x = rows(30_000, 8)
    s3.put("t/a.parquet", x[:20_000]), s3.put("t/b.parquet", x[20_000:])
    s3.proxy.fault = lambda number, request: (
        fault if number % 3 == 0 and (fault != "cut" or "Range" in request.headers) else None
    )
    close(s3.variances(f"{s3.url}/t/"), lapack(x))


def test_lasting_faults_have_their_status(s3):
    url, s3.env["AWS_MAX_ATTEMPTS"], s3.env["AWS_SESSION_TOKEN"] = (
        s3.put("x.parquet", rows(30_000, 8)),
        "2",
        SECRET,
    )
    for fault, status, saying in ((503, 75, "503"), ("drop", 75, "failed"), (403, 1, "denied")):
        s3.proxy.requests.clear()
        s3.proxy.fault = lambda number, _, fault=fault: fault if number > 3 else None
        s3.fails("fit", url, "-o", "m", saying=["x.parquet", saying], status=status)
    assert not Path("m").exists()
    s3.fails("fit", f"s3://dummy:{SECRET}@{s3.name}/x.parquet", saying="environment")
    s3.fails("fit", "ftp://127.0.0.1/x.parquet", saying="s3://")


def test_an_object_that_is_replaced_under_the_run(s3):
    url = s3.put("x.npy", rows(60_000, 8))
    s3.proxy.fault = lambda number, _: (
        s3.put("x.npy", rows(60_000, 8, seed=2)) and None if number == 4 else None
    )
    s3.fails("fit", url, saying=["x.npy", "changed"], status=75)


def test_the_cache_goes_by_etags(s3):
    for part in range(3):
        s3.put(f"t/{part}.parquet", X[part::3])
    flags = (f"{s3.url}/t/", "--cache", "cache")
    assert s3.fit(*flags)["files_read"] == 3
    s3.put("t/0.parquet", X[0::3]), s3.put("t/1.parquet", 2 * X[1::3])
    summary = s3.fit(*flags)
    assert (summary["files_read"], summary["files_reused"]) == (1, 2)
    close(summary["explained_variance"], lapack(np.vstack([X[0::3], 2 * X[1::3], X[2::3]])))
    assert not any(SECRET.encode() in content for content in visible("cache").values())


def test_credentials_from_a_profile(s3):
    url, seen = s3.put("x.npy", X), []
    save(
        "home/.aws/credentials",
        f"[work]\naws_access_key_id = from-profile\naws_secret_access_key = {SECRET}\n",
    )
    s3.env = {name: value for name, value in s3.env.items() if "KEY" not in name} | {
        "HOME": "home",
        "AWS_PROFILE": "work",
    }
    s3.proxy.fault = lambda _, request: seen.append(request.headers["Authorization"])
    s3("fit", url)
    assert seen and all("Credential=from-profile/" in header for header in seen)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, certificates are trusted through the system")
def test_https(s3, port):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(
        [*request.split(), "-keyout", "key.pem", "-out", "public.pem"], check=True, capture_output=True
    )
    s3.put("x.parquet", X)
    with Proxy(port, save("both.pem", Path("key.pem").read_text() + Path("public.pem").read_text())) as proxy:
        url, s3.env["AWS_MAX_ATTEMPTS"] = f"{proxy.url}/{s3.name}/x.parquet?token={SECRET}", "1"
        s3.fails("fit", url, saying="certificate")
        s3.env["SSL_CERT_FILE"] = "public.pem"
        close(s3.variances(url, "--cache", "cache"), lapack(X))
        s3("accumulate", url, "-o", "state")
        assert all(SECRET in path for _, path, _ in proxy.requests)
        assert not any(SECRET.encode() in content for content in visible().values())
        s3.fails("fit", "state", "-o", url, saying="s3://")
        proxy.fault = lambda *_: "whole"
        close(s3.variances(url), lapack(X))


@pytest.mark.parametrize("fault", [None, "whole"])
def test_a_web_server_that_answers_in_chunks(s3, fault):
    s3.put("x.parquet", X)
    s3.proxy.is_chunked, s3.proxy.fault = True, lambda *_: fault
    close(s3.variances(f"{s3.proxy.url}/{s3.name}/x.parquet"), lapack(X))
    assert fault is None or len(s3.proxy.requests) == 2


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("az", {"AZURE_STORAGE_ACCOUNT_NAME": "tests", "AZURE_SKIP_SIGNATURE": "true"}),
        ("gs", {"GOOGLE_SKIP_SIGNATURE": "true"}),
    ],
)
def test_client_options_in_the_environment(s3, scheme, settings):
    agents, prefix = [], "AZURE" if scheme == "az" else "GOOGLE"
    s3.proxy.fault = lambda _, request: agents.append(request.headers["User-Agent"]) or 403
    endpoint = "AZURE_STORAGE_ENDPOINT" if scheme == "az" else "GOOGLE_BASE_URL"
    s3.env |= {**settings, endpoint: s3.proxy.url, f"{prefix}_USER_AGENT": "nightly"}
    s3.fails("fit", f"{scheme}://lake/x.parquet", saying="denied")
    assert set(agents) == {"nightly"}


def test_tables_and_lists_are_found_in_a_bucket(s3):
    s3("fit", s3.put("x.parquet", X), "-o", "m")
    s3.put("t/_delta_log/0.json", b"{}")
    s3.fails("transform", "m", f"{s3.url}/x.parquet", "-o", f"{s3.url}/t/scores/", saying="Delta")
    s3.put("run/barcodes.tsv", b"a\nb\nc\n")
    url = s3.put("run/spliced.mtx", b"%%MatrixMarket matrix array real general\n2 3\n1\n2\n4\n8\n7\n5\n")
    close(s3.variances(url), lapack([[1, 2], [4, 8], [7, 5]]))


def test_the_commands_in_the_docs(s3):
    for day in (1, 2, 3):
        s3.put(f"events/day=2026-03-0{day}/p.parquet", X)
    for command in commands("docs/object-stores.md"):
        assert shell("-c", command.replace("s3://lake", s3.url), env=s3.env) == 0
    assert "scores/_SUCCESS" in s3.keys()


def without_keys(s3, **more):
    s3.env = {name: value for name, value in s3.env.items() if "KEY" not in name} | {"HOME": "home", **more}


def signers(s3):
    """The key ids with which the bucket is asked from now on."""
    seen = set()

    def note(_, request):
        if s3.name in request.path:
            seen.add(request.headers["Authorization"].split("Credential=")[1].split("/")[0])

    s3.proxy.fault = note
    return seen


def test_a_profile_with_a_role_and_an_endpoint_of_its_own(s3):
    url, seen = s3.put("x.npy", X), signers(s3)
    profile = f"""
[profile base]
aws_access_key_id = base
aws_secret_access_key = {SECRET}
[profile work]
role_arn = arn:aws:iam::123456789012:role/reader
source_profile = base
services = local
[services local]
s3 =
  endpoint_url = {s3.proxy.url}
sts =
  endpoint_url = {s3.proxy.url}
"""
    save("home/.aws/config", profile)
    without_keys(s3, AWS_PROFILE="work")
    # Should the profile's endpoints be overlooked, this proxy keeps the requests on this machine.
    s3.env |= {"HTTPS_PROXY": s3.env.pop("AWS_ENDPOINT_URL")}
    close(s3.variances(url), lapack(X))
    assert len(seen) == 1 and "base" not in seen


def test_a_containers_credentials(s3):
    keys = {
        "AccessKeyId": "container",
        "SecretAccessKey": "s",
        "Token": "t",
        "Expiration": "2999-01-01T00:00:00Z",
    }
    url = s3.put("x.npy", X)
    s3.client.create_bucket(Bucket="agent")
    s3.client.put_object(Bucket="agent", Key="keys", Body=json.dumps(keys), ACL="public-read")
    seen = signers(s3)
    without_keys(s3, AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{s3.proxy.url}/agent/keys")
    close(s3.variances(url), lapack(X))
    assert seen == {"container"}


def test_a_kms_key_alone_encrypts(s3):
    s3.env["AWS_SSE_KMS_KEY_ID"] = "our-key"
    s3("fit", save("x.npy", X), "-o", f"{s3.url}/m")
    stored = s3.client.head_object(Bucket=s3.name, Key="m")
    assert (stored["ServerSideEncryption"], stored["SSEKMSKeyId"]) == ("aws:kms", "our-key")


def test_brackets_in_a_key_and_markers_of_folders(s3):
    close(s3.variances(s3.put("run[1]/x[a].npy", X)), lapack(X))
    for marker in ("run[1]", "run[1]/day=1", "run[1]/day=1_$folder$"):
        s3.put(marker, b"")
    s3.put("run[1]/day=1/y.npy", X)
    assert s3.fit(f"{s3.url}/run[1]")["rows"] == 2 * len(X)


def test_stale_outputs_go_without_a_bulk_delete(s3):
    s3("fit", save("in/a.parquet", X), "-o", "m")
    job = ("transform", "m", "in", "-o", f"{s3.url}/out/")
    s3(*job)
    Path("in/a.parquet").rename("in/b.parquet")
    s3.proxy.fault = lambda _, request: 501 if request.path.endswith("?delete") else None
    s3.fails(*job, saying=["a.parquet", "--stale"])
    s3(*job, "--stale", "remove")
    assert s3.keys() == ["out/_SUCCESS", "out/b.parquet"]


@pytest.mark.parametrize(
    ("answer", "status"), [(400, 1), (405, 1), (501, 1), (408, 75), (429, 75), (502, 75)]
)
def test_only_answers_that_may_pass_are_worth_a_retry(s3, answer, status):
    url, s3.env["AWS_MAX_ATTEMPTS"] = s3.put("x.npy", X), "1"
    s3.proxy.fault = lambda *_: answer
    s3.fails("fit", url, saying=str(answer), status=status)
