"""Holds the network namespace of a container that may reach public addresses only, and filters it.

The rules are nftables' and exist in this namespace alone. The guarded container shares it with no capability,
so it cannot change them, and its command does not start before MARK shows that they are in place.

The first argument is JSON: `closed` lists ranges, and `openings` lists each [host, port or 0] that is allowed
all the same. With a second argument, it only adds the ranges to the running guard's, and exits.
"""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, ip_network
from pathlib import Path

MARK = "\0hermesctl-guard"
_LOOK_UP_SECONDS = 30
_QUERY = b"\0\1\1\0\0\1\0\0\0\0\0\0\7invalid\0\0\1\0\1"
_RULES = """
table inet guard {
  set closed4 { type ipv4_addr; flags interval; auto-merge; }
  set closed6 { type ipv6_addr; flags interval; auto-merge; }
  set resolvers4 { type ipv4_addr; flags dynamic; size 64; }
  set resolvers6 { type ipv6_addr; flags dynamic; size 64; }
  chain learning {
    udp dport 53 add @resolvers4 { ip daddr }
    udp dport 53 add @resolvers6 { ip6 daddr }
    drop
  }
  chain neighbours { }
  chain openings { }
  chain refusal {
    meta l4proto tcp reject with tcp reset
    reject with icmpx type admin-prohibited
  }
  chain output {
    type filter hook output priority 0; policy drop;
    oifname "lo" accept
    jump learning
    ct state established,related accept
    icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
    meta l4proto { tcp, udp } th dport 53 ip daddr @resolvers4 accept
    meta l4proto { tcp, udp } th dport 53 ip6 daddr @resolvers6 accept
    jump openings
    jump neighbours
    ip daddr @closed4 goto refusal
    ip6 daddr @closed6 goto refusal
    accept
  }
}
"""


def apply(*commands: str) -> None:
    """Make all of the changes at once, or exit."""
    done = subprocess.run(["/usr/sbin/nft", "-f", "-"], input="\n".join(commands) + "\n", text=True)
    if done.returncode:
        sys.exit("the kernel did not take the rules")


def close(ranges: list[str]) -> list[str]:
    return [f"add element inet guard closed{one.version} {{ {one} }}" for one in map(ip_network, ranges)]


def allow_resolvers() -> list[str]:
    """Allow DNS to the servers in resolv.conf, and to those to which the engine passes queries on.

    Docker does that from inside this namespace and does not say where to. So ask it once while nothing can
    leave: it tries each of its servers, and the chain `learning` notes them.
    """
    rows = [line.split() for line in Path("/etc/resolv.conf").read_text().splitlines()]
    servers = [ip_network(row[1].partition("%")[0]) for row in rows if row[1:] and row[0] == "nameserver"]
    for server in servers:
        if server.is_loopback and server.version == 4:
            with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as query:
                query.settimeout(2)
                query.connect((str(server[0]), 53))
                query.send(_QUERY)
                query.recv(512)
    return [f"add element inet guard resolvers{one.version} {{ {one[0]} }}" for one in servers]


def allow_neighbours() -> list[str]:
    """Allow the services and sidecars on its own network. The gateway there is the host, which is not."""
    rows = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    routes = [(row[0], _address(row[1]), _address(row[2]), _address(row[7])) for row in rows]
    gateways = {device: via for device, _, via, _ in routes if int(via)}
    rules = []
    for device, address, via, mask in routes:
        if device in gateways and not int(via):
            subnet = IPv4Network(f"{address}/{mask}")
            host = f"{gateways[device]}, {subnet.network_address}, {subnet.broadcast_address}"
            rules += [f"ip daddr {{ {host} }} goto refusal", f"ip daddr {subnet} accept"]
    return [f"add rule inet guard neighbours {rule}" for rule in rules]


def addresses_of(host: str) -> list[str]:
    with suppress(OSError, UnicodeError):
        return sorted({str(found[4][0]).partition("%")[0] for found in socket.getaddrinfo(host, None)})
    return []


def allow_openings(openings: list[tuple[str, int]], known: dict[str, list[str]]) -> list[str]:
    """Allow each opening where its name resolves now, or else where it was last `known`."""
    commands = ["flush chain inet guard openings"]
    for host, port in openings:
        known[host] = addresses_of(host) or known.get(host, [])
        only = f"tcp dport {int(port)}" if port else ""
        commands += [
            f"add rule inet guard openings {'ip6' if ':' in address else 'ip'} daddr {address} {only} accept"
            for address in known[host]
        ]
    return commands


def main() -> None:
    given = json.loads(sys.argv[1])
    if sys.argv[2:]:
        apply(*close(given["closed"]))
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    apply(_RULES)
    host = addresses_of("host.docker.internal") if "host.docker.internal" in _hosts_file() else []
    closed = close([*given["closed"], *host])
    apply(*closed, *allow_resolvers(), *allow_neighbours(), "flush chain inet guard learning")
    known: dict[str, list[str]] = {}
    apply(*(allowed := allow_openings(given["openings"], known)))
    with socket.socket(socket.AF_UNIX) as mark:
        mark.bind(MARK)
        print("ready", flush=True)
        while True:
            time.sleep(_LOOK_UP_SECONDS)
            if (wanted := allow_openings(given["openings"], known)) != allowed:
                apply(*(allowed := wanted))


def _address(as_in_proc: str) -> IPv4Address:
    return IPv4Address(socket.ntohl(int(as_in_proc, 16)))


def _hosts_file() -> list[str]:
    return Path("/etc/hosts").read_text().split()


if __name__ == "__main__":
    main()
