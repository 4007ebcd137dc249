"""Fills in the pages' forms over plain HTTP."""

import html
import re
from base64 import b64encode
from urllib.parse import urlencode


def login(text):
    return {"Authorization": f"Basic {b64encode(text.encode()).decode()}"}


READER, ALICE, BOB = login("prometheus:read"), login("alice:äct"), login("bob:äct")


class Form:
    def __init__(self, view, path):
        self.view = view
        self.path = page_after(view.get(path, **ALICE))
        self.page = view.get(self.path, **ALICE)
        self.cookie = self.page.headers.get("Set-Cookie", "").partition(";")[0]
        self.go_by(self.page)

    def go_by(self, page):
        """Takes the hidden fields of this page, as a browser does when the form comes back."""
        self.fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.body))

    def send(self, fields=(), who=ALICE, cookie=None):
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": cookie or self.cookie}
        return self.view.get(self.path, "POST", urlencode(self.fields | dict(fields)), **headers, **who)

    def send_and_follow(self, fields=(), who=ALICE):
        reply = self.send(fields, who)
        return self.view.get(page_after(reply), Cookie=reply.headers["Set-Cookie"].partition(";")[0], **who)


def actions(site):
    return [(each["action"], each["by"]) for each in site.cronlock("history", "--actions", "--json").json]


def page_after(reply):
    assert reply.status == 303, reply.text
    return html.unescape(reply.headers["Location"]).removeprefix(".")
