"""A test client that reads a page's forms and sends them back as a browser would."""

from html.parser import HTMLParser

ROOT = "/admin/jobs"


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.html = response.status_code, response.text
        self.forms, self.links, self.tags, self.words = [], [], [], []
        self._name = self._reading = None
        self._outside = {}
        """By a form's id, its buttons, some of which may come before it."""
        self.feed(self.html)

    @property
    def text(self):
        return " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.tags.append((tag, found))
        fields = self.forms[-1]["fields"] if self.forms else {}
        if tag == "form":
            buttons = self._outside.setdefault(found["id"], {}) if "id" in found else {}
            self.forms.append({"action": found.get("action"), "fields": {}, "buttons": buttons})
        elif tag == "a":
            self.links.append(found["href"])
        elif tag == "input" and (found["type"] not in ("checkbox", "radio") or "checked" in found):
            fields[found["name"]] = found.get("value", "on")
        elif tag in ("select", "textarea"):
            self._name, self._reading = found["name"], (tag, found)
        elif tag == "option" and self._name and ("selected" in found or self._name not in fields):
            fields[self._name] = found["value"]
        elif tag == "button" and found.get("type") != "button":
            self._reading = (tag, found)

    def handle_endtag(self, tag):
        self._reading = None
        if tag in ("select", "textarea"):
            self.forms[-1]["fields"].setdefault(self._name, "")
            self._name = None

    def handle_data(self, text):
        self.words.append(text)
        match self._reading:
            case "textarea", _:
                self.forms[-1]["fields"][self._name] = text
            case "button", found:
                sent = {found["name"]: found["value"]} if "name" in found else {}
                if "form" in found:
                    self._outside.setdefault(found["form"], {})[text.strip()] = sent
                else:
                    self.forms[-1]["buttons"][text.strip()] = sent

    def form(self, button):
        return next(form for form in self.forms if button in form["buttons"])

    def fields(self, button):
        return self.form(button)["fields"]

    def link(self, part):
        return next(link for link in self.links if part in link)


class Visitor:
    def __init__(self, app, root=ROOT):
        self.http = app.test_client()
        self.root = root

    def open(self, path=""):
        return self.follow(self.root + path)

    def follow(self, url):
        return Page(self.http.get(url, follow_redirects=True))

    def press(self, page, button, /, **typed):
        """Send the first form that has this button. A field set to None is an unticked box."""
        form = page.form(button)
        data = form["fields"] | form["buttons"][button] | typed
        data = {name: value for name, value in data.items() if value is not None}
        return Page(self.http.post(form["action"], data=data, follow_redirects=True))

    def get(self, path):
        response = self.http.get(f"{self.root}/api{path}")
        assert response.status_code == 200, response.text
        return response.json

    def post(self, path, /, **options):
        csrf = self.get("/csrf")
        headers = {csrf["header"]: csrf["token"]}
        return self.http.post(f"{self.root}/api{path}", headers=headers, **options)


def every_route(app, **arguments):
    """The method, URL and view name of each route of the blueprint."""
    for rule in app.url_map.iter_rules():
        if rule.endpoint.startswith("jobs."):
            command = "retry" if "/runs/" in rule.rule else "pause"
            given = {"command": command, "filename": "admin.js", "token": "forged"}
            given |= {"run_id": "abc", "schedule_name": "abc", "job_name": "abc"} | arguments
            _, url = rule.build({name: given[name] for name in rule.arguments})
            for method in sorted(rule.methods):
                yield method, url, rule.endpoint.partition(".")[2]
