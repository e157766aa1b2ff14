"""A worker process of the server. `workers.py` starts it, and says how they work together."""

import logging
import os
import pickle
import signal
import socket
import sys
import threading

import yaml

from s2s.privacy import logs
from s2s_handlers._engine.client import Engine
from s2s_pipelines.config import as_yaml, credentials
from s2s_pipelines.config.registry import import_location
from s2s_pipelines.server import memory
from s2s_pipelines.server.ledger import Ledger
from s2s_pipelines.server.models import Models
from s2s_pipelines.server.peers import Peers
from s2s_pipelines.server.run import api_key, create_server
from s2s_pipelines.server.workers import Orders


def main() -> None:
    memory.use_one_heap()
    # A service manager may signal every process. Only the main one decides when to drain and to stop.
    signal.signal(signal.SIGTERM, lambda *_: None)
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must stay out of the report
    orders: Orders = pickle.load(sys.stdin.buffer)
    with report:
        try:
            models = _load(orders)
        except Exception as error:
            report.write(logs.describe(error))
            return
        report.write("loaded")
    try:
        if sys.stdin.buffer.read(1):  # the word to listen, unless the main process has gone
            _serve(models, orders)
    finally:
        models.close()


def _load(orders: Orders) -> Models:
    logs.send_to(logging.StreamHandler(), logging.WARNING)  # the main process has already said what loads
    Engine.accept(orders.engine_files)
    for file in orders.user_files:
        import_location(file)
    config = pickle.loads(orders.config)
    credentials.remember_all(yaml.safe_load(as_yaml(config, secrets=True)))
    addresses = [socket.socket(fileno=file) for file in orders.peer_files]
    peers = Peers(orders.number, socket.socket(fileno=orders.inbox_file), addresses)
    models = Models(config)
    models.load_as_worker(orders.capacity, Ledger(orders.ledger_file, orders.number), peers)
    models.collector.take_over()
    logs.send_to(logging.StreamHandler(), orders.log_level)
    return models


def _serve(models: Models, orders: Orders) -> None:
    server = create_server(models, api_key())
    server.obeys_signals = False

    def stop_with_the_main_process() -> None:
        sys.stdin.buffer.read()
        server.should_exit = True

    threading.Thread(target=stop_with_the_main_process, name="s2s-main", daemon=True).start()
    with socket.socket(orders.family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            listener.setsockopt(socket.SOL_SOCKET, option, 1)
        if orders.family == socket.AF_INET6:  # as the main process's is
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listener.bind(orders.address)
        server.run([listener])


if __name__ == "__main__":
    main()
    logging.shutdown()
    os._exit(0)  # a thread may still be inside a model
