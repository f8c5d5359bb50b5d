"""URL and address rules as pure functions. Nothing here opens a connection."""

import posixpath
from ipaddress import ip_address, ip_network
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway.broker import addresses, urls
from kernelgateway.broker.egress import HttpCall, Rules
from kernelgateway.broker.reply import CallError, Denied
from kernelgateway.errors import Invalid
from kernelgateway.settings.broker import Egress

RULES = Rules(Egress(allow=["https://api.example/v1"]).allow)


def admit(url, method="GET", headers=()):
    return str(RULES.admit(HttpCall(kind="http", method=method, url=url, headers=headers), b"").url)


def resolver(*answers):
    async def resolve(host):
        return answers

    return resolve


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("HTTPS://API.example.:443/v1#top", "/v1"),
        ("https://api.example/x/../v1/./a/..", "/v1/"),
        ("https://api.example/%76%31/a%2fb", "/v1/a%2Fb"),
        ("https://api.example/v1/é 100%?q=é &r=../", "/v1/%C3%A9%20100%25?q=%C3%A9%20&r=../"),
    ],
)
def test_a_url_is_sent_in_the_form_that_was_matched(given, sent):
    assert admit(given) == f"https://api.example{sent}"


@pytest.mark.parametrize(
    "url",
    [
        "http://api.example/v1",
        "ftp://api.example/v1",
        "https://api.example:444/v1",
        "https://api.example:0/v1",
        "https://api.example:99999/v1",
        "https://a.api.example/v1",
        "https://api.example.other.example/v1",
        "https://api.example@other.example/v1",
        "https://other.example\\@api.example/v1",
        "https://[api.example]/v1",
        "https:///v1",
        *(
            f"https://api.example{path}"
            for path in (
                *("/v10", "/V1", "//v1", "/v1%2fa", "/v1/../a", "/v1/%2e%2E/a", "/v1/..%2fa"),
                *("/v1/%252e%252e/a", "/v1/..;/a", "/v1/..\\a", "/v1/%c0%ae%c0%ae/a", "/v1/．．/a"),
                *("/v1/..%00/a", "/v1/a\r\nX: y", "/v1/\ud800", "/v1/" + "a" * 9000),
            )
        ),
    ],
    ids=lambda url: ascii(url[:60]),
)
def test_a_url_outside_the_rule_is_denied(url):
    with pytest.raises(Denied):
        admit(url)


def test_a_method_is_matched_and_cannot_be_overridden():
    with pytest.raises(Denied, match="Allowed, by prefix: GET, HEAD"):
        admit("https://api.example/v1", "POST")
    with pytest.raises(Denied, match="reroute"):
        admit("https://api.example/v1", headers=[("X-HTTP-Method-Override", "DELETE")])


@given(st.lists(st.sampled_from([*"/./\\;%a", "..", "%2e", "%2f", "%25", "2e"]), max_size=12))
def test_an_admitted_path_stays_under_the_prefix_however_often_it_is_decoded(parts):
    try:
        url = admit("https://api.example/v1/" + "".join(parts))
    except Denied:
        return
    assert admit(url) == url
    path = urls.parse(url).path
    for _ in range(5):
        assert (posixpath.normpath(path.replace("\\", "/")) + "/").startswith("/v1/")
        path = unquote(path)


@pytest.mark.parametrize("host", ["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "①②⑦.0.0.1"])
def test_every_spelling_of_an_address_is_the_same_host(host):
    assert urls.parse(f"http://{host}/").host == "127.0.0.1"


@pytest.mark.parametrize("url", ["a.example", "https://*.example/", "https://a.example/?key=1"])
def test_a_rule_that_is_no_exact_prefix_is_refused(url):
    with pytest.raises(Invalid, match="Egress rule 1"):
        Rules(Egress(allow=[url]).allow)


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "10.0.0.1", "100.64.0.1", "127.0.0.2", "169.254.169.254", "172.16.0.1"),
        *("192.168.0.1", "192.0.0.192", "168.63.129.16", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a9fe:a9fe", "2002:a00:1::"),
        *("2001::1", "fc00::1", "fd00:ec2::254", "fe80::1%eth0", "fec0::1", "ff0e::1"),
    ],
)
async def test_one_address_that_is_not_public_denies_the_name(address):
    with pytest.raises(Denied):
        await addresses.checked("api.example", [], resolver("8.8.8.8", address))


@pytest.mark.parametrize(
    ("address", "named", "permitted"),
    [
        ("8.8.8.8", [], True),
        ("2606:4700::1", [], True),
        ("64:ff9b::808:808", [], True),
        ("10.2.0.1", ["10.2.0.0/16"], True),
        ("::ffff:10.2.0.1", ["10.2.0.0/16"], True),
        ("10.3.0.1", ["10.2.0.0/16"], False),
        ("169.254.169.254", ["0.0.0.0/0"], False),
        ("fd00:ec2::254", ["fc00::/7"], False),
        ("169.254.169.254", ["169.254.169.254"], True),
    ],
)
def test_a_rule_opens_only_the_addresses_that_it_names(address, named, permitted):
    assert addresses.permitted(ip_address(address), map(ip_network, named)) is permitted


async def test_localhost_names_loopback_and_nothing_else():
    assert await addresses.checked("localhost", [], resolver("::1")) == [ip_address("::1")]
    with pytest.raises(Denied):
        await addresses.checked("localhost", [], resolver("10.0.0.1"))


async def test_a_name_with_no_address_fails_by_name():
    with pytest.raises(CallError, match=r"api\.example could not be resolved"):
        await addresses.checked("api.example", [], resolver())
