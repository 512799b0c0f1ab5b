import time
from contextlib import closing

from storysofar.providers.connection import Connections
from tests.product import said
from tests.providers.scripted import answer

HELLO = {"messages": [said("user", "Hello")]}


def test_a_kept_connection_that_the_provider_closes_is_replaced_unseen(product, server):
    def close_on_second_use(request):
        request.close_connection = hasattr(request, "used")
        request.used = request.close_connection or request.send(200, answer())

    built, server.script = product(api_base=server.url), close_on_second_use
    assert [built.call("POST", "/v1/chat/completions", HELLO).status_code for _ in range(2)] == [200, 200]
    assert len(server.seen) == 3


def test_a_new_connection_that_is_closed_is_not_paid_for_twice(product, server):
    server.script = lambda request: setattr(request, "close_connection", True)
    assert product(api_base=server.url).call("POST", "/v1/chat/completions", HELLO).status_code == 502
    assert len(server.seen) == 1


def test_a_connection_is_reused_only_while_it_is_fresh(product, server, monkeypatch):
    built, ports = product(api_base=server.url), []
    server.script = lambda request: (ports.append(request.client_address[1]), request.send(200, answer()))
    for idle_seconds in (100, 100, 0):
        monkeypatch.setattr("storysofar.providers.connection.IDLE_SECONDS", idle_seconds)
        built.proxy(HELLO["messages"])
    assert ports[0] == ports[1] != ports[2]


def test_a_call_that_the_provider_has_worked_on_is_not_sent_again(product, server, monkeypatch):
    built = product(api_base=server.url)
    built.proxy(HELLO["messages"])
    monkeypatch.setattr("storysofar.providers.connection.ROUND_TRIP_SECONDS", 0.01)
    server.script = lambda request: (time.sleep(0.05), setattr(request, "close_connection", True))
    assert built.call("POST", "/v1/chat/completions", HELLO).status_code == 502
    assert len(server.seen) == 2


def test_an_upload_may_take_longer_than_connecting_may(server, monkeypatch):
    read = server.RequestHandlerClass.do_POST
    monkeypatch.setattr(server.RequestHandlerClass, "do_POST", lambda request: (time.sleep(0.4), read(request)))
    monkeypatch.setattr("storysofar.providers.connection.CONNECT_SECONDS", 0.2)
    more_than_a_socket_holds = b'"%b"' % (b"x" * 20_000_000)
    with closing(Connections(server.url, 1).open("/", more_than_a_socket_holds, {}, 30, None)) as call:
        assert call.status == 200
