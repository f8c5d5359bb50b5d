"""Which addresses the gateway may connect to on a sandbox's behalf."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from kernelgateway.broker.reply import CallError, Denied

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
Resolver = Callable[[str], Awaitable[Sequence[str]]]

# Cloud metadata services. A wide network in a rule does not open these; only the address does.
_METADATA = [
    ip_network(network)
    for network in ("169.254.0.0/16", "100.100.100.200", "168.63.129.16", "192.0.0.192")
] + [ip_network(network) for network in ("fe80::/10", "fd00:ec2::/32", "fd20:ce::254")]
# `is_global` differs between Python releases for some of these, and is true for multicast.
_NOT_PUBLIC = [
    ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "224.0.0.0/4", "2001::/23", "2002::/16")
] + [ip_network("3fff::/20")]
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_LOOPBACK = [ip_network("127.0.0.0/8"), ip_network("::1")]


def permitted(address: Address, named: Iterable[Network]) -> bool:
    """A public address is permitted; any other only if it is in one of the `named` networks."""
    address = _unwrapped(address)
    holding = [network for network in named if address in network]
    if any(address in network for network in _METADATA):
        return any(network.num_addresses == 1 for network in holding)
    if holding:
        return True
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


async def checked(host: str, named: Sequence[Network], resolve: Resolver) -> list[Address]:
    """Resolve and check a rule's host. Connect to these addresses, and never look it up again."""
    try:
        return [ip_address(host)]
    except ValueError:
        pass
    try:
        addresses = [ip_address(found) for found in dict.fromkeys(await resolve(host))]
    except OSError:
        addresses = []
    if not addresses:
        raise CallError(f"The name {host} could not be resolved.")
    named = [*named, *_LOOPBACK] if host == "localhost" else named
    if not all(permitted(address, named) for address in addresses):
        raise Denied(
            f"{host} resolves to a private, loopback, link-local or metadata address, "
            "and the rule's `addresses` does not name it."
        )
    return addresses


def _unwrapped(address: Address) -> Address:
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address
