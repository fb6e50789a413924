"""Runs `cibp` for the tests: it reports Python's every use of the network, and keeps gloo to loopback."""

import functools
import os
import sys
import time


def report_network_use(event, arguments):
    # On import, urllib3 binds a socket to ::1 and closes it, to learn whether there is IPv6.
    probe = event == "socket.bind" and arguments[1] == ("::1", 0)
    if event.startswith("socket.") and event not in ("socket.__new__", "socket.gethostname") and not probe:
        print(f"NETWORK {event} {arguments}", file=sys.stderr)


def main():
    sys.addaudithook(report_network_use)
    import jax
    from jax._src.lib import _jax

    from cibp_jax.cli import main as cli
    from cibp_jax.engine import runtime

    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    if "WORK_ON" in os.environ:
        runtime._SHUTDOWN_SECONDS = 3
    status = cli.run(sys.argv[1:])
    if "WORK_ON" in os.environ and jax.process_index() == 0:
        time.sleep(5)  # Outlasts the time that JAX gives a job's processes to leave together.
    sys.exit(status)


if __name__ == "__main__":
    main()
