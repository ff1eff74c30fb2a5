"""Where the ranks of `profile --sharded` meet. PyTorch's store would listen on every interface."""

import os
import socket
from typing import Any

import torch.distributed as dist

from autotune._error import Error


def _listener(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except OSError as error:
        raise Error(
            f"rank 0 cannot listen on {host}:{port} ({error.strerror}); set MASTER_ADDR to one of "
            "its host's IP addresses, and MASTER_PORT to a free port"
        ) from error


def meeting() -> dict[str, Any]:
    """The keywords for `init_process_group`."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if os.environ.get("LOCAL_WORLD_SIZE") == str(ranks):
        host = "127.0.0.1"
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo")
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # torchrun's own is open already
        return {}
    descriptor = _listener(host, port).detach() if rank == 0 else None
    store = dist.TCPStore(host, port, ranks, is_master=rank == 0, master_listen_fd=descriptor)
    return {"store": store, "rank": rank, "world_size": ranks}
