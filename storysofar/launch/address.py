"""Hosts and ports to listen on."""

import errno
import socket
import time
from ipaddress import ip_address

from storysofar.errors import Conflict


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def local_url(host: str, port: int) -> str:
    """Where this machine reaches a server that listens on `host`."""
    return "http://" + authority({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use; choose another with --port. 端口 {port} 已被占用，请用 --port 换一个。"
            raise Conflict(message, "port_taken") from None
        message = f"Cannot listen on {authority(host, port)}; check --host and --port. 无法监听该地址，请检查参数。"
        raise Conflict(message, "bad_address") from None


def require_free(host: str, port: int) -> None:
    try:
        listen(host, port).close()
    except Conflict:
        # The web process of a run that was just killed needs a moment to notice.
        time.sleep(0.5)
        listen(host, port).close()
