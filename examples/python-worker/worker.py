"""A Tidemill worker over HTTP, with nothing but Python's standard library."""

import json
import math
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]

URL = os.environ.get("TIDEMILL_URL", "http://127.0.0.1:7878").rstrip("/")
HEADERS = {"Authorization": f"Bearer {os.environ['TIDEMILL_TOKEN']}", "Content-Type": "application/json"}
QUEUE = "word-count"


def handle(data: Json, give_up: threading.Event) -> object:
    """Do the work and return its result. Long work should return once `give_up` is set."""
    give_up.wait(data.get("seconds", 0))
    return {"words": len(data["text"].split())}


def post(path: str, body: Json) -> Json | None:
    """Call the API, riding out an outage. None means that the lease was lost."""
    request = Request(f"{URL}/api/v1{path}", json.dumps(body).encode(), HEADERS)
    while True:
        try:
            with urlopen(request, timeout=30) as response:
                answer: Json = json.load(response)
                return answer
        except HTTPError as error:
            if error.code in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND) and "lease" in body:
                return None
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise ValueError(f"{path}: {error.read().decode()}") from None
            print(f"trying again: {error}", file=sys.stderr)
        except (OSError, HTTPException) as error:
            print(f"trying again: {error}", file=sys.stderr)
        time.sleep(1)


def work(message: Json) -> None:
    """Run the handler in a thread, keep its lease alive meanwhile, and report how it went."""
    path, lease = f"/messages/{message['id']}", {"lease": message["lease"]}
    give_up = threading.Event()
    deadline = time.monotonic() + (message["timeoutMs"] or math.inf) / 1000
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(handle, message["data"], give_up)
        while not wait([running], min(5, message["leaseMs"] / 3000)).done:
            beat = post(f"{path}/heartbeat", lease)
            if beat is None or beat["cancelled"] or time.monotonic() > deadline:
                give_up.set()
    try:
        if give_up.is_set():
            # The server ignores this outcome if the message was cancelled or taken over.
            raise TimeoutError("the attempt ran out of time")
        post(f"{path}/complete", lease | {"result": running.result()})
    except Exception as error:
        post(f"{path}/fail", lease | {"error": f"{type(error).__name__}: {error}"})


def main() -> None:
    """Work until SIGINT or SIGTERM. The message in hand is finished; a second signal ends it at once."""
    stopping = threading.Event()

    def stop(number: int, _frame: object) -> None:
        stopping.set()
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    claim = {"queues": [QUEUE], "worker": f"{socket.gethostname()}:{os.getpid()}", "waitMs": 2000}
    while not stopping.is_set():
        for message in (post("/claims", claim) or {})["messages"]:
            work(message)


if __name__ == "__main__":
    main()
