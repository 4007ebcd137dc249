"""Pings and mail, against real servers."""

import email
import email.policy
import socket
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from cronlock.notices.mail import send_mail
from cronlock.notices.ping import send_ping
from tests.site import BOTH_LOCKS, job

SECRET = "5ecret-t0ken"


@pytest.fixture
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            server.logins.append(self.headers["Authorization"])
            is_first = server.paths.count(self.path) == 1
            statuses = {"broken": 500, "unknown": 404, "busy": 429 if is_first else 200}
            self.send_response(statuses.get(self.path.split("/")[1], 200))
            self.end_headers()
            texts = {"deleted": b"OK (not found)", "limited": b"OK (rate limited)" if is_first else b"OK"}
            self.wfile.write(texts.get(self.path.split("/")[1], b"OK"))

        def do_POST(self):
            text = self.rfile.read(int(self.headers["Content-Length"])).decode()
            if self.path.startswith("/only-get/"):
                self.send_error(405)
            else:
                server.texts.append(text)
                self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts = []
        server.paths, server.logins, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def mute_port():
    """It accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


class Mailbox(Controller):
    def __init__(self, **options):
        self.mails, self.recipients, self.greylisted = [], [], []
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        super().__init__(self, "127.0.0.1", port, ready_timeout=60, server_hostname="localhost", **options)

    def _create_server(self):
        # On the socket that is already bound, so that nobody can take the port in between.
        return self.loop.create_server(self._factory_invoker, sock=self._listener, ssl=self.ssl_context)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 No such user"
        if address in self.greylisted:
            return "451 Greylisted"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients.append(envelope.rcpt_tos)
        self.last_was_encrypted, self.last_bytes = bool(session.ssl), envelope.content
        return "250 OK"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


@pytest.fixture
def mailbox(site):
    with Mailbox() as box:
        site.settings["smtp"] = f"smtp://127.0.0.1:{box.port}"
        yield box


@pytest.mark.parametrize("background", [False, True])
def test_a_healthcheck_hears_the_start_and_the_exit_status(site, web, background):
    keys = {"ping": f"{web.url}/${{TOKEN}}?x=1", "run_in_background": background}
    site.write(job(command='echo "using $TOKEN"; exit "$CODE"', **keys))
    expected = []
    for code in (0, 3):
        [run] = site.tick(code, env={"TOKEN": SECRET, "CODE": code}).records
        site.wait_until_quiet()
        expected += [f"/{SECRET}/{end}?x=1&rid={uuid.UUID(run['run_id'])}" for end in ["start", code]]
    assert web.paths == expected
    [text] = web.texts
    assert text.startswith("job failed with exit status 3") and text.endswith("\n\nusing ***\n")


def test_a_failures_ping_survives_a_refused_text_and_has_no_output_that_is_not_to_be_stored(site, web):
    site.write(
        job("refused", "false", ping=f"{web.url}/only-get"),
        job("private", "echo words; false", ping=f"{web.url}/private", store_output=False),
    )
    assert "its ping" not in site.tick().err
    assert [path.partition("?")[0] for path in web.paths][1::2] == ["/only-get/1", "/private/1"]
    [text] = web.texts
    assert "words" not in text


def test_each_moment_can_have_a_url_of_its_own_and_a_skip_pings_none(site, web):
    url = web.url.replace("//", "//user:p%40ss@")
    pings = {name: f"{url}/{name}" for name in ["before", "after", "on_success", "on_failure"]}
    site.write(job(command="false", ping=pings, on_one_server=True))
    for server in "ab":
        site.tick(server=server)
    assert web.paths == ["/before", "/on_failure", "/after"]
    assert set(web.logins) == {"Basic dXNlcjpwQHNz"}


def test_a_ping_that_fails_or_hangs_is_reported_without_its_secret(site, web, mute_port):
    site.write(
        job("refused", ping=f"{web.url}/broken/{SECRET}", hook_timeout="1s"),
        job("hung", ping=f"http://me:{SECRET}@127.0.0.1:{mute_port}/{SECRET}", hook_timeout="0.5s"),
        defaults=BOTH_LOCKS,
    )
    result = site.tick()
    assert (result.status, result.outcomes) == (0, ["succeeded"] * 2)
    assert "refused: its ping to 127.0.0.1" in result.err and "HTTP status 500" in result.err
    assert "hung: its ping to 127.0.0.1" in result.err
    others = [site.cronlock(command, "--json") for command in ("list", "history", "check")]
    assert not any(SECRET in said.out + said.err for said in [result, *others])


@pytest.mark.parametrize("background", [False, True])
def test_mail_goes_out_on_failure_or_on_output_as_asked(site, mailbox, background):
    commands = {"quiet": "true", "talks": "echo words", "fails": "echo words; exit 3"}
    jobs = [
        job(f"{name}-{on}", command, email={"to": ["a@example.test", "b@example.test"], "on": on})
        for name, command in commands.items()
        for on in ("failure", "output")
    ]
    site.write(*jobs, defaults={"run_in_background": background})
    site.tick()
    site.wait_until_quiet()
    assert sorted(mail["Subject"] for mail in mailbox.mails) == [
        "cronlock: fails-failure failed on a",
        "cronlock: fails-output failed on a",
        "cronlock: talks-output succeeded on a",
    ]
    assert all("words" in mail.get_content() for mail in mailbox.mails)
    assert mailbox.recipients == [["a@example.test", "b@example.test"]] * 3


def test_neither_a_name_nor_output_can_add_a_header(site, mailbox):
    name = "é =?utf-8?q?=0D=0ABcc:_x@example.test?="
    command = r"printf 'Bcc: y@example.test\r\n\r\n.\r\nRCPT TO:<z@example.test>\r\n\377end'; false"
    site.write(job(name, command, email="a@example.test"))
    site.tick(env={"CRONLOCK_SERVER": "a\nBcc: w@example.test"})
    [mail] = mailbox.mails
    assert (mail["Bcc"], mailbox.recipients) == (None, [["a@example.test"]])
    assert mail.get_content().rstrip().endswith("end")


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_a_login_goes_over_verified_tls_and_a_wrong_one_is_not_shown(site):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(site.root / "ca.pem")
    trusting = {"SSL_CERT_FILE": site.root / "ca.pem"}

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"p@ss", handled=False)

    with Mailbox(tls_context=context, require_starttls=True, auth_required=True, authenticator=check) as box:
        url = f"smtp+starttls://me:${{PASSWORD}}@127.0.0.1:{box.port}"
        site.write(job(command="false", email="a@example.test"), smtp=url)
        assert "CERTIFICATE_VERIFY_FAILED" in site.tick(env={"PASSWORD": "p@ss"}).err
        wrong = site.tick(env=trusting | {"PASSWORD": SECRET})
        assert "refused the login" in wrong.err and SECRET not in wrong.err
        site.tick(env=trusting | {"PASSWORD": "p@ss"})
        assert len(box.mails) == 1


def test_a_mail_server_that_hangs_changes_nothing(site, mute_port):
    keys = {"email": {"to": "a@example.test", "on": "always"}, "hook_timeout": "0.5s"}
    site.write(job(**keys, **BOTH_LOCKS), smtp=f"smtp://127.0.0.1:{mute_port}")
    result = site.tick()
    assert (result.status, result.outcomes, site.lease_holder()) == (0, ["succeeded"], None)
    assert "its mail was not sent: no answer in 0.5s" in result.err


def test_without_smtp_mail_goes_to_sendmail(site):
    sendmail = site.root / "sendmail"
    sendmail.write_text(f'#!/bin/sh\n{{ echo "$@"; cat; }} > {site.folder}/sent\n')
    sendmail.chmod(0o755)
    site.write(job(command="echo words; false", email="root"))
    site.tick(env={"PATH": f"{site.root}:/usr/bin:/bin"})
    assert site.read("sent").startswith("-i root\nSubject: cronlock: job failed on a\n")
    site.write(job(command="false", email={"to": "root", "from": "jobs@example.test"}))
    site.tick(env={"PATH": f"{site.root}:/usr/bin:/bin"})
    assert site.read("sent").startswith("-i -f jobs@example.test root\n")


def test_an_address_that_sendmail_refuses_costs_the_others_nothing(site):
    sendmail = site.root / "sendmail"
    sendmail.write_text(f'#!/bin/sh\ncase "$*" in *gone*) exit 67;; esac\necho "$@" >> {site.folder}/sent\n')
    sendmail.chmod(0o755)
    site.write(job("some", "false", email="gone, root"), job("none", "false", email="gone"))
    said = site.tick(env={"PATH": f"{site.root}:/usr/bin:/bin"}).err
    assert site.read("sent") == "-i root\n"
    assert "some: its mail did not reach everyone: sendmail ended with exit status 67 for gone" in said
    assert "none: its mail was not sent" in said


def test_a_ping_is_tried_again_only_if_that_may_help(web):
    assert send_ping(urlsplit(f"{web.url}/busy"), 10) is None
    assert send_ping(urlsplit(f"{web.url}/unknown"), 10) == "HTTP status 404"
    assert send_ping(urlsplit(f"{web.url}/broken"), 10) == "HTTP status 500"
    assert web.paths == ["/busy"] * 2 + ["/unknown"] + ["/broken"] * 3


def test_a_ping_that_healthchecks_has_not_counted_has_failed_although_its_status_is_200(site, web):
    site.write(*(job(name, ping={"after": f"{web.url}/{name}"}) for name in ("deleted", "limited")))
    said = site.tick().err
    assert "deleted: its ping to 127.0.0.1" in said and "OK (not found)" in said
    assert "limited" not in said
    assert web.paths == ["/deleted", "/limited", "/limited"]


def test_a_ping_never_asks_the_system_for_its_proxies(web, monkeypatch):
    monkeypatch.setattr("urllib.request.getproxies", lambda: 1 / 0)
    assert send_ping(urlsplit(f"{web.url}/fine"), 10) is None


def mail_to(box, login, body="words"):
    """What went wrong."""
    url = urlsplit(f"smtp://{login}127.0.0.1:{box.port}")
    return send_mail(["a@example.test"], "subject", body, smtp=url, seconds=30)


def accepts_umlaut(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password == "pä".encode(), handled=False)


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize(("trusted", "left_out"), [(True, "PLAIN"), (False, "LOGIN")])
def test_plain_smtp_takes_up_starttls_and_any_password(tmp_path, monkeypatch, trusted, left_out):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Mailbox(tls_context=context, authenticator=accepts_umlaut, auth_exclude_mechanism=[left_out]) as box:
        assert (mail_to(box, "me:p%C3%A4@"), box.last_was_encrypted) == (None, True)
        assert "refused the login" in mail_to(box, "me:pö@")
        assert mail_to(box, "") is None


# It leads to loopback, but cronlock goes by the spelling, and so takes it for another machine.
ELSEWHERE = "127.1"


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize(
    ("url", "certificate", "refusal"),
    [
        (f"smtp://{ELSEWHERE}", None, "offers no STARTTLS"),
        (f"smtp://{ELSEWHERE}", "of another CA", "is not trusted"),
        (f"smtp://{ELSEWHERE}", "for another name", "is not trusted"),
        (f"smtp://{ELSEWHERE}", "good", None),
        (f"smtp://{ELSEWHERE}?verify=false", None, None),
        (f"smtp://{ELSEWHERE}?verify=false", "of another CA", None),
        (f"smtp+starttls://{ELSEWHERE}?verify=false", "of another CA", None),
        (f"smtp+starttls://{ELSEWHERE}?verify=false", None, "offers no STARTTLS"),
        ("smtp://127.0.0.1", None, None),
    ],
)
def test_a_login_leaves_the_machine_only_over_verified_tls(site, url, certificate, refusal):
    trusted, context, passwords = trustme.CA(), None, []
    trusted.cert_pem.write_to_path(site.root / "ca.pem")
    if certificate:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority = trustme.CA() if certificate == "of another CA" else trusted
        name = "mail.example.test" if certificate == "for another name" else ELSEWHERE
        authority.issue_cert(name).configure_cert(context)

    def note_password(server, session, envelope, mechanism, login):
        passwords.append(login.password.decode())
        return AuthResult(success=True)

    with Mailbox(tls_context=context, authenticator=note_password, auth_require_tls=False) as box:
        parts = urlsplit(url)
        smtp = parts._replace(netloc=f"me:{SECRET}@{parts.netloc}:{box.port}").geturl()
        site.write(job(command="false", email="a@example.test"), smtp=smtp)
        said = site.tick(env={"SSL_CERT_FILE": site.root / "ca.pem"}).err
    if refusal:
        assert (passwords, box.mails) == ([], []) and refusal in said and "?verify=false" in said
    else:
        assert (passwords, len(box.mails)) == ([SECRET], 1) and "mail" not in said


def test_a_body_that_is_not_ascii_travels_in_seven_bits(mailbox):
    assert mail_to(mailbox, "", "Größe: 5 €") is None
    assert mailbox.last_bytes.isascii() and mailbox.mails[0].get_content().strip() == "Größe: 5 €"
