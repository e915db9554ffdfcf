# Written by `hermesctl compose export`. It holds no secret: each agent reads its own data/.env.
# Export it again after any change to a profile.
name: hermesctl-STORE
services:
  coder:
    container_name: hermesctl-STORE-coder
    image: hermesctl-agent:0.19.0
    entrypoint: [sh]
    command: [-c, 'tries=0; until case "$$(cat /proc/net/unix)" in *@hermesctl-guard*) ;; *) false ;; esac; do [ $$((tries += 1)) -lt 300 ] || { echo "its network has no guard" >&2; exit 69; }; sleep 0.2; done; exec "$$@"', sh, /usr/local/bin/hermes, gateway, run]
    user: '1000:1000'
    working_dir: /workspace
    environment:
      HERMES_HOME: /data
      HOME: /tmp
      TZ: UTC
      HERMES_WRITE_SAFE_ROOT: ''
      HERMES_ALLOW_ROOT_GATEWAY: '1'
      HERMES_DOCKER_EXEC_AS_ROOT: '1'
      HERMESCTL_PYTHON: /opt/hermes/bin/python3
      HERMESCTL_AGENT: /usr/local/bin/hermes
    volumes:
    - type: bind
      source: /srv/hermesctl/profiles/coder/data
      target: /data
      read_only: false
      bind:
        create_host_path: false
    - type: bind
      source: /srv/hermesctl/profiles/coder/workspace
      target: /workspace
      read_only: false
      bind:
        create_host_path: false
    - type: bind
      source: /srv/hermesctl/profiles/coder/managed
      target: /etc/hermes
      read_only: true
      bind:
        create_host_path: false
        recursive: disabled
    tmpfs: ['/tmp:rw,exec,nosuid,nodev,mode=1777']
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    init: true
    mem_limit: 2147483648
    memswap_limit: 2147483648
    pids_limit: 512
    cpus: 1.0
    restart: unless-stopped
    stop_grace_period: '30s'
    healthcheck:
      test: [CMD, /opt/hermes/bin/python3, -I, -S, -c, 'import http.client as h; c = h.HTTPConnection(''127.0.0.1'', 8642); c.request(''GET'', ''/health''); assert c.getresponse().status == 200']
      interval: '15s'
      timeout: '10s'
      start_period: '120s'
      retries: 3
    logging:
      driver: json-file
      options:
        max-size: '10m'
        max-file: '3'
    labels:
      hermesctl.store: STORE
      hermesctl.profile: coder
      hermesctl.role: gateway
      hermesctl.bots: ''
      hermesctl.shared: ''
      hermesctl.spec: DIGEST
      hermesctl.guard: hermesctl-STORE-coder.guard
    network_mode: service:coder.guard
  coder.guard:
    container_name: hermesctl-STORE-coder.guard
    image: hermesctl-helper:8168b2d3
    entrypoint: [python3]
    command:
    - -I
    - -S
    - -c
    - |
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
    - '{"closed": ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "168.63.129.16/32", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3", "::/3", "2001::/32", "2002::/16", "4000::/2", "8000::/1", "192.0.2.2/32"], "openings": [["model.invalid", 80]]}'
    user: '1000:1000'
    working_dir: /
    ports: ['127.0.0.1:8080:8642/tcp']
    tmpfs: ['/tmp:rw,exec,nosuid,nodev,mode=1777']
    read_only: true
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    security_opt: [no-new-privileges]
    init: true
    mem_limit: 67108864
    memswap_limit: 67108864
    pids_limit: 32
    sysctls:
      net.ipv4.ip_forward: '0'
    extra_hosts: ['host.docker.internal:host-gateway']
    cpus: 1.0
    restart: unless-stopped
    stop_grace_period: '30s'
    healthcheck:
      disable: true
    logging:
      driver: json-file
      options:
        max-size: '10m'
        max-file: '3'
    labels:
      hermesctl.store: STORE
      hermesctl.profile: coder
      hermesctl.role: guard
    networks: [coder]
  reviewer:
    container_name: hermesctl-STORE-reviewer
    image: hermesctl-agent:0.19.0
    entrypoint: [sh]
    command: [-c, 'tries=0; until case "$$(cat /proc/net/unix)" in *@hermesctl-guard*) ;; *) false ;; esac; do [ $$((tries += 1)) -lt 300 ] || { echo "its network has no guard" >&2; exit 69; }; sleep 0.2; done; exec "$$@"', sh, /usr/local/bin/hermes, gateway, run]
    user: '1000:1000'
    working_dir: /workspace
    environment:
      HERMES_HOME: /data
      HOME: /tmp
      TZ: UTC
      HERMES_WRITE_SAFE_ROOT: ''
      HERMES_ALLOW_ROOT_GATEWAY: '1'
      HERMES_DOCKER_EXEC_AS_ROOT: '1'
      HERMESCTL_PYTHON: /opt/hermes/bin/python3
      HERMESCTL_AGENT: /usr/local/bin/hermes
    volumes:
    - type: bind
      source: /srv/hermesctl/profiles/reviewer/data
      target: /data
      read_only: false
      bind:
        create_host_path: false
    - type: bind
      source: /srv/hermesctl/profiles/reviewer/workspace
      target: /workspace
      read_only: false
      bind:
        create_host_path: false
    - type: bind
      source: /srv/hermesctl/profiles/reviewer/managed
      target: /etc/hermes
      read_only: true
      bind:
        create_host_path: false
        recursive: disabled
    tmpfs: ['/tmp:rw,exec,nosuid,nodev,mode=1777']
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    init: true
    mem_limit: 2147483648
    memswap_limit: 2147483648
    pids_limit: 512
    cpus: 1.0
    restart: unless-stopped
    stop_grace_period: '30s'
    healthcheck:
      test: [CMD, /opt/hermes/bin/python3, -I, -S, -c, 'import http.client as h; c = h.HTTPConnection(''127.0.0.1'', 8642); c.request(''GET'', ''/health''); assert c.getresponse().status == 200']
      interval: '15s'
      timeout: '10s'
      start_period: '120s'
      retries: 3
    logging:
      driver: json-file
      options:
        max-size: '10m'
        max-file: '3'
    labels:
      hermesctl.store: STORE
      hermesctl.profile: reviewer
      hermesctl.role: gateway
      hermesctl.bots: ''
      hermesctl.shared: ''
      hermesctl.spec: DIGEST
      hermesctl.guard: hermesctl-STORE-reviewer.guard
    network_mode: service:reviewer.guard
  reviewer.guard:
    container_name: hermesctl-STORE-reviewer.guard
    image: hermesctl-helper:8168b2d3
    entrypoint: [python3]
    command:
    - -I
    - -S
    - -c
    - |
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
    - '{"closed": ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "168.63.129.16/32", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3", "::/3", "2001::/32", "2002::/16", "4000::/2", "8000::/1", "192.0.2.2/32"], "openings": [["model.invalid", 80]]}'
    user: '1000:1000'
    working_dir: /
    ports: ['127.0.0.1:8081:8642/tcp']
    tmpfs: ['/tmp:rw,exec,nosuid,nodev,mode=1777']
    read_only: true
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    security_opt: [no-new-privileges]
    init: true
    mem_limit: 67108864
    memswap_limit: 67108864
    pids_limit: 32
    sysctls:
      net.ipv4.ip_forward: '0'
    extra_hosts: ['host.docker.internal:host-gateway']
    cpus: 1.0
    restart: unless-stopped
    stop_grace_period: '30s'
    healthcheck:
      disable: true
    logging:
      driver: json-file
      options:
        max-size: '10m'
        max-file: '3'
    labels:
      hermesctl.store: STORE
      hermesctl.profile: reviewer
      hermesctl.role: guard
    networks: [reviewer]
networks:
  coder:
    name: hermesctl-STORE-coder
    labels:
      hermesctl.store: STORE
      hermesctl.profile: coder
  reviewer:
    name: hermesctl-STORE-reviewer
    labels:
      hermesctl.store: STORE
      hermesctl.profile: reviewer
