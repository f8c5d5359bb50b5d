import pytest

from kernelgateway.errors import Invalid
from kernelgateway.settings import load_settings

STORES = {"database": "postgresql://gateway:hunter2@db/record", "bucket": "files"}


@pytest.fixture
def load(tmp_path):
    (key := tmp_path / "key.pem").touch()

    def load(environment=None, **changes):
        file = tmp_path / "settings.toml"
        lines = [f'{name} = "{value}"' for name, value in (STORES | changes).items()]
        file.write_text("\n".join(["[replicas]", *lines]))
        return load_settings(file, {"signing_key": key}, environment or {})

    return load


def test_the_address_may_come_from_the_environment_and_the_password_is_never_shown(load):
    settings = load({"KERNELGATEWAY_REPLICAS__ADDRESS": "http://[::1]:8888/"}, prefix="/a/b/")
    assert (settings.replicas.address, settings.replicas.prefix) == ("http://[::1]:8888", "a/b")
    assert "hunter2" not in repr(settings) + settings.model_dump_json()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("database", "mysql://gateway:hunter2@db/record"),
        ("bucket", "s3://files"),
        ("prefix", "a/../b"),
        ("s3_url", "http://gateway:hunter2@store"),
        ("address", "gateway:8888"),
        ("address", "http://gateway:port"),
        ("address", "http://gateway/v1"),
        ("lease_seconds", 0),
    ],
)
def test_a_wrong_setting_is_named(load, name, value):
    with pytest.raises(Invalid, match=rf"replicas\.{name}: ") as refusal:
        load(**{name: value})
    assert "hunter2" not in refusal.value.message


def test_gateways_must_share_a_signing_key():
    with pytest.raises(Invalid, match="set `signing_key` too"):
        load_settings(None, {"replicas": STORES}, {})
