import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import fedvox
from fedvox import FedvoxError


class EmptyHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


def test_a_name_that_is_neither_a_folder_nor_on_the_hub_is_said_to_be_neither(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        # HF_ENDPOINT is read into these on import.
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr(
            "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE",
            address + "/{repo_id}/resolve/{revision}/{filename}",
        )
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        try:
            with pytest.raises(
                FedvoxError, match=f"no folder {tmp_path}/runs/seed, and no model runs/seed on"
            ):
                fedvox.transcribe("runs/seed", [])
        finally:
            hub.shutdown()
