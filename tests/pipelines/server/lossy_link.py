"""Run in a network namespace: makes a second one, and joins the two by a link that loses packets.

It prints a process id in the second. When its input closes, it prints the packets offered and lost.
A relay between two TUN devices, since not every kernel has netem.
"""

import fcntl
import os
import random
import select
import struct
import subprocess
import sys
from contextlib import suppress

NEAR, FAR = "192.0.2.1", "192.0.2.2"
LOSS = 0.05
TUNSETIFF, IFF_TUN_NO_PI = 0x400454CA, 0x1001


def device(name):
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN_NO_PI))
    return tun


def main():
    near, far = device("eth0"), device("eth1")
    command = ["unshare", "--net", "sh", "-c", "echo up && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        there = f"nsenter --target={holder.pid} --net ip"
        script = f"""
            ip link set eth1 netns {holder.pid}
            ip address add {NEAR}/24 dev eth0; ip link set eth0 up
            {there} address add {FAR}/24 dev eth1; {there} link set eth1 up; {there} link set lo up
        """
        subprocess.run(["sh", "-ec", script], check=True)
        print(holder.pid, flush=True)
        dice, offered, lost = random.Random(0), 0, 0
        while sys.stdin not in (ready := select.select([near, far, sys.stdin], [], [])[0]):
            for end in ready:
                packet = os.read(end, 65_536)
                offered += 1
                if dice.random() < LOSS:
                    lost += 1
                else:
                    with suppress(OSError):
                        os.write(far if end == near else near, packet)
        print(offered, lost)


if __name__ == "__main__":
    main()
