"""Each limit is met with a message, by the real command under a cap on its memory."""

import resource
import sys

import pytest

MIB = 1 << 20


def capped(mebibytes):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces RLIMIT_AS")
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (mebibytes * MIB, mebibytes * MIB))


def doubling(shape):
    return "x-0: &n0 {a: b}\n" + "".join(f"x-{n + 1}: &n{n + 1} {shape.format(n)}\n" for n in range(15))


TOO_MUCH = {
    "size": (lambda: "#" * (16 * MIB + 1), "larger than 16 MiB"),
    "jobs": (lambda: "jobs:\n" + "- {}\n" * 3_000_000, "more than 50,000 jobs"),
    "depth": (lambda: "jobs: " + "[" * 8_000_000, "more than 32 deep"),
    "depth by aliases": (lambda: doubling("[[[*n{0}]]]"), "more than 32 deep"),
    "aliases": (lambda: doubling("[" + "*n{0}, " * 9 + "]"), "aliases expand the file to over 64 MiB"),
    "merges": (lambda: doubling("{{<<: [" + "*n{0}, " * 9 + "]}}"), "aliases expand the file"),
    "long aliases": (lambda: f"x-a: &a {'a' * MIB}\njobs: [{'*a, ' * 9000}]", "aliases expand the file"),
    "values": (lambda: "jobs:\n" + f"- [{'a,' * 1000}]\n" * 8000, "over 1,500,000 keys and values"),
}


@pytest.mark.parametrize("limit", TOO_MUCH)
def test_a_file_beyond_a_limit_is_refused(site, limit):
    make, said = TOO_MUCH[limit]
    site.write_text(make())
    result = site.cronlock("check", preexec_fn=capped(320 if limit == "values" else 128))
    assert result.status == 2
    assert said in result.err


def test_a_file_without_an_end_is_refused(site):
    result = site.cronlock("check", "-c", "/dev/zero", preexec_fn=capped(128))
    assert (result.status, "larger than 16 MiB" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("content", "said"),
    [("A=" + "a" * MIB, "larger than 1 MiB"), ("A=a\n" + "A=${A}${A}\n" * 60, "expand to more than 1 MiB")],
    ids=["size", "references"],
)
def test_an_env_file_beyond_a_limit_is_refused(site, content, said):
    (site.folder / ".env").write_text(content)
    site.write(env_file=".env")
    result = site.cronlock("check", preexec_fn=capped(128))
    assert result.status == 2
    assert said in result.err


def test_the_largest_number_of_jobs_is_accepted(site):
    jobs = "".join(f"- {{name: job-{number}}}\n" for number in range(50_000))
    variables = ", ".join(f"V{number}: x" for number in range(1000))
    site.write_text(f"defaults: {{command: date, every: day, env: {{{variables}}}}}\njobs:\n{jobs}")
    result = site.cronlock("check", "--json", preexec_fn=capped(256))
    assert (result.status, result.json["jobs"]) == (0, 50_000)
