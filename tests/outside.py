"""A made-up world beyond a second engine's host: one more network namespace, with listeners and a DNS server.

Nothing leads out of the two namespaces, so none of these addresses is anybody's.
"""

import json
import subprocess
import sys

from standins import eventually

PORT, OTHER_PORT = 7001, 7002
PUBLIC, PUBLIC_V6 = "203.0.113.10", "2001:db8:f::10"
HOST, HOST_V6, HOST_ON_LAN = "203.0.113.1", "2001:db8:1::1", "192.168.77.1"
MODEL, NAS, RESOLVER = "192.168.77.20", "192.168.77.21", "192.168.77.53"
PRIVATE = (MODEL, NAS, "10.99.0.5", "172.29.0.5", "100.64.77.5", "169.254.77.5")
PRIVATE_V6 = ("fd77::5", "2001:db8:1::5")
"""The second is a public address on the host's own local network."""

_SERVER = """
import json, socket, sys, threading
names, resolver, ports = json.loads(sys.argv[1])
def streams(server):
    while True:
        with server.accept()[0] as connection:
            connection.send(b"here")
def datagrams(address, port, answer):
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((address, port))
    while True:
        asked, sender = server.recvfrom(512)
        server.sendto(answer(asked), sender)
def resolve(query):
    end = query.index(0, 12) + 5
    name = bytes(46 if byte < 45 else byte for byte in query[13 : end - 5]).decode()
    found = query[end - 3] == 1 and names.get(name, names.get("*"))
    record = bytes.fromhex("c00c00010001000000000004") + socket.inet_aton(found) if found else b""
    return query[:2] + bytes([0x81, 0x80, 0, 1, 0, bool(found), 0, 0, 0, 0]) + query[12:end] + record
for port in (*ports, 53, 443):
    server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    threading.Thread(target=streams, args=(server,)).start()
for address in filter(None, sys.argv[2:]):
    threading.Thread(target=datagrams, args=(address, ports[0], lambda _: b"here")).start()
if resolver:
    datagrams(resolver, 53, resolve)
"""
PROBE = """
import json, socket, sys
from concurrent.futures import ThreadPoolExecutor
connect = socket.create_connection
def answers(host, port, *udp):
    try:
        with socket.socket(type=socket.SOCK_DGRAM) if udp else connect((host, port), 3) as one:
            one.settimeout(3)
            if udp:
                one.sendto(b"?", (host, port))
            return one.recv(4) == b"here"
    except OSError:
        return False
targets = json.loads(sys.argv[1])
answered = ThreadPoolExecutor(len(targets)).map(lambda target: answers(*target), targets)
print("REACHED", json.dumps([target for target, is_there in zip(targets, answered) if is_there]))
"""
"""Takes a JSON list of [host, port] or [host, port, "udp"], and prints those that answer."""


def reached_in(output):
    return [tuple(target) for target in json.loads(output.rpartition("REACHED ")[2].splitlines()[0])]


def surround(second, names):
    """Put the world around a second engine. `names` are its DNS records, in which "*" is any other name."""
    pid = second.serve("unshare", "--net", "sleep", "infinity")
    eventually(
        lambda: second.run("readlink", f"/proc/{pid}/ns/net") != second.run("readlink", "/proc/self/ns/net")
    )
    there = ("nsenter", f"--net=/proc/{pid}/ns/net")
    second.run("ip", "link", "add", "out", "type", "veth", "peer", "name", "in", "netns", pid)
    on_host = ["link set out up", f"addr add {HOST}/24 dev out", f"addr add {HOST_ON_LAN}/24 dev out"]
    on_host += [f"addr add {HOST_V6}/64 dev out nodad", f"route add default via {PUBLIC}"]
    on_host += [f"-6 route add default via {PRIVATE_V6[1]}"]
    outside = ["link set lo up", "link set in up", f"addr add {PUBLIC}/24 dev in"]
    outside += [f"addr add {one}/24 dev in" for one in (*PRIVATE, RESOLVER)]
    outside += [f"addr add {one}/64 dev in nodad" for one in (PUBLIC_V6, *PRIVATE_V6)]
    outside += [f"-6 route add default via {HOST_V6}"]
    for prefix, commands in (((), on_host), (there, outside)):
        for command in commands:
            second.run(*prefix, "ip", *command.split())
    second.run("sysctl", "-w", "net.ipv6.conf.all.forwarding=1")
    ports, server = [PORT, OTHER_PORT], (sys.executable, "-c", _SERVER)
    second.serve(*there, *server, json.dumps([names, RESOLVER, ports]), PUBLIC, NAS)
    second.serve(*server, json.dumps([{}, None, ports]))
    targets = json.dumps([[PUBLIC, PORT], [HOST, PORT]])
    probe = [*second.prefix, sys.executable, "-c", PROBE, targets]
    eventually(lambda: len(reached_in(subprocess.check_output(probe, text=True))) == 2)
