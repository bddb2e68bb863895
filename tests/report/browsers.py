"""Chromium and Firefox, driven alike through the W3C's WebDriver BiDi protocol, with real input events."""

import json
import os
import shutil
from base64 import b64decode
from contextlib import contextmanager
from io import BytesIO
from itertools import count

import httpx
import numpy as np
from PIL import Image
from websockets.sync.client import connect

from tests.helpers import free_port, is_listening, running, wait_for

# The protocol's codes for keys that have no character.
CONTROL = "\ue009"
ENTER = "\ue007"
ARROW_RIGHT = "\ue014"
ARROW_DOWN = "\ue015"

_CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-smooth-scrolling",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX_PREFERENCES = {"network.dns.disabled": True, "general.smoothScroll": False, "dom.w3c_touch_events.enabled": 1}


def _program(variable, *names):
    path = os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)
    assert path, f"these tests need `{names[0]}` on PATH, or {variable} set to it"
    return path


@contextmanager
def chromium(folder):
    flags = [*_CHROMIUM_FLAGS, f"--user-data-dir={folder}/profile"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # it does not start as root without
    wanted = {"webSocketUrl": True, "goog:chromeOptions": {"binary": _program("CHROMIUM", "chromium"), "args": flags}}
    port = free_port()
    with running([_program("CHROMEDRIVER", "chromedriver"), f"--port={port}"], folder / "log"):
        wait_for(lambda: is_listening(port))
        request = {"capabilities": {"alwaysMatch": wanted}}
        answer = httpx.post(f"http://127.0.0.1:{port}/session", json=request, timeout=120, trust_env=False)
        with _connected(answer.json()["value"]["capabilities"]["webSocketUrl"]) as socket:
            yield Browser("chromium", socket)


@contextmanager
def firefox(folder):
    lines = [f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in _FIREFOX_PREFERENCES.items()]
    (folder / "user.js").write_text("\n".join(lines))
    port = free_port()
    program = _program("FIREFOX", "firefox-esr", "firefox")
    command = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", port]
    with running(command, folder / "log", env={"HOME": str(folder)}):
        wait_for(lambda: b"WebDriver BiDi listening" in (folder / "log").read_bytes())
        with _connected(f"ws://127.0.0.1:{port}/session") as socket:
            browser = Browser("firefox", socket)
            browser.send("session.new", capabilities={})
            yield browser


def _connected(address):
    return connect(address, max_size=None, proxy=None, ping_interval=None)


class Browser:
    """One tab at a time. `errors` holds what its pages threw or logged."""

    def __init__(self, name, socket):
        self.name = name
        self.errors = []
        self.tab = None
        self._socket = socket
        self._numbers = count(1)

    def send(self, method, **parameters):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(timeout=120))).get("id") != number:
            if message.get("method") == "log.entryAdded":
                self.errors.append(message["params"]["text"])
        if message["type"] == "error":
            raise RuntimeError(f"{method}: {message['message']}")
        return message["result"]

    @contextmanager
    def new_tab(self):
        self.errors = []
        self.tab = self.send("browsingContext.create", type="tab")["context"]
        self.send("session.subscribe", events=["log.entryAdded"], contexts=[self.tab])
        self.resize(1280, 800)
        try:
            yield self
        finally:
            self.send("browsingContext.close", context=self.tab)

    def resize(self, width, height):
        self.send("browsingContext.setViewport", context=self.tab, viewport={"width": width, "height": height})
        self.settle()

    def open(self, address):
        url = address if isinstance(address, str) else address.as_uri()
        self.send("browsingContext.navigate", context=self.tab, url=url, wait="complete")
        self.settle()

    def go(self, steps):
        """Back or Forward."""
        self.send("browsingContext.traverseHistory", context=self.tab, delta=steps)

    def value(self, expression):
        """The value of some JavaScript, in which $(selector) is an element and $$(selector) a list of them."""
        script = f"""(async ($, $$) => JSON.stringify(await ({expression}) ?? null))(
            selector => document.querySelector(selector), selector => [...document.querySelectorAll(selector)])"""
        answer = self.send("script.evaluate", expression=script, target={"context": self.tab}, awaitPromise=True)
        if answer["type"] == "exception":
            raise RuntimeError(answer["exceptionDetails"]["text"])
        return json.loads(answer["result"]["value"])

    def wait_until(self, expression):
        def holds():
            try:
                return self.value(f"document.readyState == 'complete' && Boolean({expression})")
            except RuntimeError:  # between two pages
                return False

        wait_for(holds, seconds=20, every=0.05)
        self.settle()

    def settle(self):
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done())))")

    def texts(self, selector):
        """The text of each such element that is shown."""
        shown = f"$$({selector!r}).filter(element => element.checkVisibility())"
        return [" ".join(text.split()) for text in self.value(f"{shown}.map(element => element.innerText)")]

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def boxes(self, selector):
        """Each such element's left, top, right, bottom, width and height, in the window."""
        return self.value(f"$$({selector!r}).map(element => element.getBoundingClientRect())")

    def box(self, selector):
        return self.boxes(selector)[0]

    def _act(self, *sources):
        self.send("input.performActions", context=self.tab, actions=sources)
        self.settle()

    def point(self, x, y):
        self._act(_pointer("mouse", "mouse", [_move(x, y)]))

    def drag(self, start, end):
        self._act(_pointer("mouse", "mouse", _stroke(start, end)))

    def click(self, selector):
        self.value(f"$({selector!r}).scrollIntoView({{block: 'nearest'}})")
        first_line = self.value(f"$({selector!r}).getClientRects()[0]")  # a link may be wrapped
        steps = [_move(*middle(first_line)), _DOWN, _UP]
        self.send("input.performActions", context=self.tab, actions=[_pointer("mouse", "mouse", steps)])

    def tap(self, x, y):
        self._act(_pointer("touch", "finger 0", [_move(x, y), _DOWN, _UP]))

    def swipe(self, *strokes):
        """A finger for each (start, end), all at once."""
        self._act(*(_pointer("touch", f"finger {number}", _stroke(*ends)) for number, ends in enumerate(strokes)))

    def wheel(self, x, y, down, holding=None):
        if holding:
            self._act(_keys([{"type": "keyDown", "value": holding}]))
        scroll = {"type": "scroll", "x": round(x), "y": round(y), "deltaX": 0, "deltaY": down}
        self._act({"type": "wheel", "id": "wheel", "actions": [scroll]})
        if holding:
            self._act(_keys([{"type": "keyUp", "value": holding}]))

    def press(self, selector, keys):
        self.value(f"$({selector!r}).focus()")
        self._act(_keys([{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]))

    def choose(self, selector, value):
        """Set a list or a slider, with the events that a reader's doing so would give."""
        self.value(f"$({selector!r}).value = {value!r}")
        for kind in ("input", "change"):
            self.value(f"$({selector!r}).dispatchEvent(new Event({kind!r}))")
        self.value("Promise.all($$('#map img').map(picture => picture.decode()))")
        self.settle()

    def screenshot(self):
        """The window, as (y, x, 3)."""
        data = self.send("browsingContext.captureScreenshot", context=self.tab)["data"]
        return np.asarray(Image.open(BytesIO(b64decode(data))).convert("RGB")).astype(int)

    def pdf(self, width_cm=21.0, height_cm=29.7):
        """The page as it prints by default, which is without backgrounds."""
        paper = {"width": width_cm, "height": height_cm}
        return b64decode(self.send("browsingContext.print", context=self.tab, page=paper, background=False)["data"])


_DOWN = {"type": "pointerDown", "button": 0}
_UP = {"type": "pointerUp", "button": 0}


def middle(box):
    return box["left"] + box["width"] / 2, box["top"] + box["height"] / 2


def _move(x, y):
    return {"type": "pointerMove", "x": round(x), "y": round(y)}


def _stroke(start, end):
    rest = {"type": "pause", "duration": 150}  # so that nothing glides on afterwards
    return [_move(*start), _DOWN, *(_move(*point) for point in np.linspace(start, end, 5)[1:]), rest, _UP]


def _pointer(kind, name, actions):
    return {"type": "pointer", "id": name, "parameters": {"pointerType": kind}, "actions": actions}


def _keys(actions):
    return {"type": "key", "id": "keyboard", "actions": actions}
