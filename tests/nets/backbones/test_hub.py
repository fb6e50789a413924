import socket

import huggingface_hub
import pytest
from huggingface_hub import constants

from cibp_jax.errors import UserError
from cibp_jax.nets.backbones import hub


@pytest.fixture(params=["refuses", "is silent"])
def no_hub(request, monkeypatch, tmp_path):
    """An empty cache, and a loopback port of our own in place of the hub."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if request.param == "is silent":
            port.listen()
        endpoint = f"http://127.0.0.1:{port.getsockname()[1]}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub, "model_info", huggingface_hub.HfApi(endpoint, token=False).model_info)
        monkeypatch.setattr(hub, "_PATIENCE_SECONDS", 0.1)
        yield tmp_path
    huggingface_hub.close_session()


def test_without_a_network_only_a_whole_cached_copy_serves(no_hub):
    snapshot = no_hub / "models--lab--model" / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(snapshot.name)
    (snapshot / hub.CONFIG).touch()
    for name in ("lab/other", "lab/model"):
        with pytest.raises(UserError, match=f"hf download {name}.*--backbone=none"):
            hub.locate(name)
    (snapshot / hub.WEIGHTS).touch()
    assert hub.locate("lab/model") == snapshot


def test_a_mistaken_path_is_named(tmp_path):
    with pytest.raises(UserError, match="neither a folder"):
        hub.locate(str(tmp_path / "absent"))
    (tmp_path / hub.WEIGHTS).touch()
    with pytest.raises(UserError, match="is a file"):
        hub.locate(str(tmp_path / hub.WEIGHTS))
