import socket
import subprocess
import sys

from loadgen.machine import needs

# Asks for a port, with dice that give the first argument twice before they roll freely.
LOADED_DICE = """
import random, sys
from loadgen.machine import needs
rolls = [int(sys.argv[1])] * 2
needs._ports.randrange = lambda *bounds: rolls.pop() if rolls else random.randrange(*bounds)
print(needs.free_port(), needs.free_port())
"""


def ports_of_another_run(wanted):
    done = subprocess.run([sys.executable, "-c", LOADED_DICE, str(wanted)], capture_output=True, text=True, check=True)
    return [int(word) for word in done.stdout.split()]


def test_a_port_that_nobody_has_bound_yet_is_not_handed_out_by_another_run():
    port = needs.free_port()
    assert port not in ports_of_another_run(port)
    with socket.socket() as server, socket.socket(type=socket.SOCK_DGRAM) as quic:
        server.bind(("127.0.0.1", port))
        quic.bind(("127.0.0.1", port))


def test_a_port_is_not_handed_out_twice_in_one_run():
    first, second = ports_of_another_run(20002)
    assert first != second


def test_old_claims_are_given_up():
    for _ in range(100):
        needs.free_port()
    assert len(needs._reservations) == needs._RESERVATIONS_KEPT
