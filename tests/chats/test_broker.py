import inspect
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import Empty

import pytest
from kombu.transport import filesystem

from storysofar.broker.directory import Channel
from storysofar.broker.publishing import Broker, Publisher, broker_folder, celery_app, describe
from storysofar.config.settings import Settings
from storysofar.store.redis import OptionalRedis
from tests.servers import wait_until


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path)


def take(settings, count):
    """The arguments of the next tasks."""
    with celery_app(settings).connection_for_read() as connection:
        channel = connection.default_channel
        messages = [wait_until(lambda: channel.basic_get("storysofar", no_ack=True)) for _ in range(count)]
        return [message.payload[:2] for message in messages]


def test_a_task_carries_only_the_job_id_whatever_other_celery_is_set_up(settings, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    Broker(settings).announce("j1")
    wait_until(lambda: list(broker_folder(settings).glob("messages/*.msg")))
    assert take(settings, 1) == [[["j1"], {}]]


def test_readers_beside_a_writer_get_each_message_whole_and_once(settings):
    jobs, publisher = [f"{number:03}" for number in range(200)], Publisher(settings)
    with ThreadPoolExecutor(2) as readers:
        halves = [readers.submit(take, settings, 100) for _ in range(2)]
        assert all(map(publisher.publish, jobs))
    assert sorted(arguments[0] for half in halves for arguments, _ in half.result()) == jobs


def test_messages_for_a_dead_listener_do_not_pile_up(settings, monkeypatch):
    monkeypatch.setattr("storysofar.broker.directory.MESSAGE_LIFE_NS", -(10**9))
    with celery_app(settings).connection() as connection:
        connection.default_channel._put("dead", {})
        with pytest.raises(Empty):
            connection.default_channel._get("alive")
    assert not list(broker_folder(settings).glob("messages/*"))


def test_kombu_still_has_each_private_method_that_our_transport_replaces():
    ours = {name for name in vars(Channel) if callable(getattr(Channel, name)) and name != "__init__"}
    assert ours == {"get_table", "_queue_bind", "_delete", "_put", "_get"}
    # A new one may touch the files without our lock.
    theirs = {name for name, value in vars(filesystem.Channel).items() if inspect.isfunction(value)}
    assert theirs - ours == {"_put_fanout", "_size", "_exchange_file", "_purge"}
    for name in ("_put", "_get", "get_table"):
        one, other = (list(inspect.signature(getattr(kind, name)).parameters) for kind in (Channel, filesystem.Channel))
        assert one[:2] == other[:2]


def test_announcing_never_waits_for_a_stuck_broker(settings, monkeypatch):
    unstuck, published = threading.Event(), []
    monkeypatch.setattr(Publisher, "publish", lambda self, job: unstuck.wait() and published.append(job))
    broker = Broker(settings)
    for job in range(5000):
        broker.announce(str(job))
    assert not published
    unstuck.set()
    assert wait_until(lambda: published)[0] == "0"


def test_publishing_fails_while_redis_is_down_and_works_once_it_is_back(tmp_path, redis_server, caplog):
    settings = Settings(home=tmp_path, redis_url=redis_server.url)
    publisher = Publisher(settings)
    assert publisher.publish("before")
    redis_server.stop()
    assert not publisher.publish("lost")
    assert not publisher.publish("lost too")
    assert caplog.text.count("cannot be reached") == 1
    redis_server.start()
    assert publisher.publish("after")
    publisher.close()
    assert take(settings, 1) == [[["after"], {}]]


def test_redis_is_named_without_its_password_and_its_certificate_is_checked():
    settings = Settings(redis_url="rediss://me:hunter2@127.0.0.1:1/3")
    assert describe(settings) == "Redis at 127.0.0.1:1/3"
    assert celery_app(settings).connection().ssl == {"ssl_cert_reqs": ssl.CERT_REQUIRED}


@pytest.mark.parametrize(
    ("query", "checked"),
    [
        ("ssl_cert_reqs=CERT_REQUIRED", ssl.CERT_REQUIRED),
        ("ssl_cert_reqs=CERT_NONE", ssl.CERT_NONE),
        ("ssl_cert_reqs=none", ssl.CERT_NONE),
        ("ssl_ca_certs=ours.pem", ssl.CERT_REQUIRED),
    ],
)
def test_the_broker_and_the_rate_limit_read_a_tls_url_alike(query, checked):
    settings = Settings(redis_url=f"rediss://127.0.0.1:1/3?{query}")
    assert celery_app(settings).connection().ssl["ssl_cert_reqs"] == checked
    assert OptionalRedis(settings).client.connection_pool.make_connection().cert_reqs == checked
