import re
from pathlib import Path

import pytest

from kernelgateway.errors import Invalid
from kernelgateway.settings import Profile, load_settings


@pytest.fixture
def load(tmp_path):
    def loaded(toml="", flags=None, **variables):
        (file := tmp_path / "settings.toml").write_text(toml, encoding="utf-8")
        return load_settings(file, flags, {f"KERNELGATEWAY_{k}": v for k, v in variables.items()})

    return loaded


def test_a_flag_wins_unless_it_was_not_given(load):
    settings = load("port = 1\nhost = 'localhost'", {"port": 3, "host": None}, PORT="2")
    assert (settings.port, settings.host) == (3, "localhost")


def test_a_profile_inherits_nothing_and_the_default_one_always_exists(load):
    assert load("[profiles.other]").profiles == {"default": Profile(), "other": Profile()}
    assert load("[profiles.default]\npool = 9\n[profiles.other]").profiles["other"] == Profile()


def test_a_byte_order_mark_and_the_variables_of_clients_are_no_mistake(load):
    assert load("\ufeffport = 1", URL="http://localhost", CACHE_DIR="cache").port == 1


@pytest.mark.parametrize("service", ["", "METRICS_"])
def test_the_variables_that_kubernetes_sets_for_a_service_are_no_settings(load, service):
    address = "tcp://10.0.0.11:8888"
    variables = {
        "SERVICE_HOST": "10.0.0.11",
        "SERVICE_PORT": "8888",
        "SERVICE_PORT_HTTP": "8888",
        "PORT": address,
        "PORT_8888_TCP": address,
        "PORT_8888_TCP_PROTO": "tcp",
        "PORT_8888_TCP_PORT": "8888",
        "PORT_8888_TCP_ADDR": "10.0.0.11",
    }
    assert load("port = 1", **{service + name: v for name, v in variables.items()}).port == 1


def test_a_variable_changes_one_setting_of_a_table_and_may_hold_a_list(load):
    profile = load("[profiles.a]\npool = 9", PROFILES__A__EXTRA_PACKAGES='["holidays"]').profiles[
        "a"
    ]
    assert (profile.pool, profile.extra_packages) == (9, ("holidays",))


@pytest.mark.parametrize(
    ("toml", "variables", "named"),
    [
        ("prot = 1", {}, "prot: no such setting"),
        ("port = 70000", {}, "port: "),
        ("port = ", {}, "settings.toml"),
        ("retention_days = nan", {}, "retention_days: "),
        ("tls_certificate = 'absent.pem'", {}, "tls_certificate: "),
        ("[profiles.'Not A Name']", {}, "profiles.Not A Name"),
        ("[profiles.a.limits]\nmemory = 1", {}, "profiles.a.limits.memory: no such setting"),
        ("[profiles.a.limits]\ntmp_bytes = 'much'", {}, "profiles.a.limits.tmp_bytes: "),
        ("[profiles.a]\nredact = ['(']", {}, "profiles.a.redact"),
        ("[profiles.a]\nallow_shell = true", {}, "allow_shell needs allow_processes"),
        ("", {"PROT": "1"}, "KERNELGATEWAY_PROT: no such setting"),
        ("", {"PROFILES__A__POLL": "1"}, "profiles.a.poll: no such setting"),
        ("", {"PROFILES__A__PRELOAD": "docx"}, "as JSON"),
        ("", {"TOKEN": ""}, "token: "),
        ("", {"BACKEND": "none"}, "backend: "),
        ("port = 1", {"PORT__A": "1"}, "port is not a table"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(load, toml, variables, named):
    with pytest.raises(Invalid) as raised:
        load(toml, **variables)
    assert named in raised.value.message


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(Invalid, match=r"absent\.toml"):
        load_settings(tmp_path / "absent.toml", {}, {})


def test_the_token_shows_in_no_text(load):
    assert "secret-value" not in repr(load(TOKEN="secret-value"))
    with pytest.raises(Invalid) as raised:
        load("tokn = 'secret-value'", PORT="none", TOKEN="secret-value")
    assert "secret-value" not in raised.value.message


def test_the_example_of_sign_in_loads_and_mistakes_that_would_open_it_up_are_refused(load):
    page = (Path(__file__).parents[2] / "docs/sign-in.md").read_text()
    example = re.search("```toml(.*?)```", page, re.DOTALL)[1]
    assert load(example).identity.profiles == {"payroll": ("payroll-team",)}
    mistakes = {"https://": "http://", "payroll =": "payrol =", "reviewer =": "reviewers ="}
    for (right, wrong), named in zip(mistakes.items(), ("issuer", "payrol", "roles"), strict=True):
        with pytest.raises(Invalid, match=named):
            load(example.replace(right, wrong))
