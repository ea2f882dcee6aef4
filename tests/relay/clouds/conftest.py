"""One real server whose upstreams are the clouds, all played by one scripted provider on loopback."""

import os
from unittest import mock

import pytest

from callwall.admin.actor import local_admin
from callwall.store import open_store
from tests.support.cloud_clients import CLIENTS
from tests.support.cloud_provider import AWS_SECRETS, REGION, Clouds
from tests.support.model_provider import scripted_provider
from tests.support.server import serve

# No library may look for a metadata service, or read this machine's own settings.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "OLLAMA_"))]:
        monkeypatch.delenv(name)
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def relay_deployment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clouds")
    with scripted_provider(Clouds) as provider:
        (folder / "google.json").write_text(provider.google_key("server"))
        env = OFFLINE | {
            "AZURE_API_KEY": "for-azure",
            "ENTRA_IDENTITY": "azure",
            # As in App Service, whose tokens come from this address and no other.
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{provider.url}/managed-identity",
            "IDENTITY_HEADER": "for-identity",
            "VERTEX_IDENTITY": "google",
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            "BEDROCK_IDENTITY": "aws",
            "AWS_ACCESS_KEY_ID": "server-key",
            "AWS_SECRET_ACCESS_KEY": AWS_SECRETS["server-key"],
            "AWS_SESSION_TOKEN": "server-session",
            "AWS_REGION": REGION,
            "KEYED_API_KEY": "bedrock-api-key",
        }
        names = "openai", "azure", "entra", "vertex", "bedrock", "keyed", "ollama"
        with serve(folder / "home", args=[f"--upstream={name}={provider.url}" for name in names], env=env) as server:
            with mock.patch.dict(os.environ, {"CALLWALL_HOME": str(folder / "home")}, clear=True):
                store = open_store()
            yield server, provider, local_admin(store)
            store.close()
        assert "Traceback" not in server.output()


@pytest.fixture
def talk():
    return lambda bot, client, **options: CLIENTS[client](bot.server.url, bot.secret, **options)
