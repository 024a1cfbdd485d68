"""The set-ups of Redis that docs/fleet.md says work, and those that it says do not."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import redis

from scrapy_rfc9309._base.tls import self_signed
from scrapy_rfc9309._stores import open_store
from scrapy_rfc9309._stores.base import Command, StoreError, Verb
from scrapy_rfc9309._stores.redis import GRANTS, RedisStore

from ..conftest import RedisServer
from ..relay import Relay
from ..support import PRIVATE, ROOT, crawl, free_port, need, pages, refusal, until


def test_a_newer_redis_format_is_refused_and_left_untouched(redis_server):
    client = redis.Redis.from_url(redis_server.url)
    client.set("rfc9309:format", 3)
    with pytest.raises(StoreError, match="has format 3"):
        crawl(RFC9309_STORE=redis_server.url)
    assert client.keys() == [b"rfc9309:format"] and client.ttl("rfc9309:format") == -1


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@127.0.0.1:{}/0",
        "rediss://joe:hunter2@127.0.0.1:{}/0",
        "redis://127.0.0.1:{}/0?password=hunter2",
        "redis://joe:hunter2/x@127.0.0.1:{}/0",
        "redis://:hunter2#x@127.0.0.1:{}/0",
    ],
)
def test_an_unreachable_redis_stops_the_crawl_and_shows_no_password(url, caplog):
    with pytest.raises(StoreError, match=r"127\.0\.0\.1") as error:
        crawl(RFC9309_STORE=url.format(free_port()))
    assert "hunter2" not in caplog.text + str(error.value)


def test_redis_with_tls_and_a_password(site, redis_server):
    Path("key.pem").write_bytes(self_signed("test")[0])
    redis_server.stop()
    port = free_port()
    redis_server.start(
        *("--requirepass", "hunter2", "--tls-port", str(port), "--tls-auth-clients", "no"),
        *("--tls-cert-file", "key.pem", "--tls-key-file", "key.pem"),
    )
    shop, url = site(PRIVATE), f"rediss://:hunter2@127.0.0.1:{port}/0?ssl_cert_reqs=none"
    for _ in range(2):
        assert crawl([shop.url()], RFC9309_STORE=url).fetched
    assert len(shop.robots_hits) == 1


def test_redis_keys_are_prefixed_and_expire_and_a_free_origin_costs_no_round_trips(
    site, redis_server
):
    shop, client = site(PRIVATE), redis.Redis.from_url(redis_server.url)
    crawl([shop.url(f"/{number}") for number in range(200)], RFC9309_STORE=redis_server.url)
    calls = client.info("commandstats")
    assert calls["cmdstat_eval"]["calls"] + calls["cmdstat_set"]["calls"] < 60  # start and close
    assert all(key.startswith(b"rfc9309:") and client.ttl(key) > 0 for key in client.keys("*"))


def assert_shares(site, url, caplog):
    """Two crawls with a Crawl-delay and a pause fetch robots.txt once, and never lose the store."""
    shop = site(PRIVATE + "Crawl-delay: 0.01", {"*": [refusal(0.1), "ok"]})
    for _ in range(2):
        assert len(crawl(pages(shop, 2), RFC9309_STORE=url).fetched) == 2
    assert len(shop.robots_hits) == 1 and "Lost the store" not in caplog.text


@pytest.mark.parametrize("query", ["decode_responses=True", "protocol=2", "protocol=3"])
def test_options_in_the_url_are_harmless(site, redis_server, caplog, query):
    assert_shares(site, f"{redis_server.url}?{query}", caplog)


def user(server, rules):
    client = redis.Redis.from_url(server.url)
    client.execute_command("ACL SETUSER", "crawler", "on", ">hunter2", *rules.split())
    return server.url.replace("//", "//crawler:hunter2@").removesuffix("0") + "3"


def test_the_documented_grants_are_enough(site, redis_server, caplog):
    assert GRANTS in (ROOT / "docs" / "fleet.md").read_text()
    assert_shares(site, user(redis_server, GRANTS), caplog)


@pytest.mark.parametrize("missing", GRANTS.split())
def test_a_missing_grant_is_named_at_start(redis_server, missing):
    url = user(redis_server, "resetchannels " + GRANTS.replace(missing, ""))
    with pytest.raises(StoreError, match=re.escape(missing)) as error:
        open_store(url)
    assert "hunter2" not in str(error.value)


def test_a_user_who_loses_scripts_mid_crawl_is_told_once(site, redis_server, caplog):
    def revoke(hit):
        user(redis_server, "-@scripting")
        return "ok"

    shop = site("User-agent: *\nCrawl-delay: 0.4", {"*": revoke})
    assert len(crawl(pages(shop, 7), RFC9309_STORE=user(redis_server, GRANTS)).fetched) == 7
    assert caplog.text.count("Lost the store") == caplog.text.count("+eval") == 1


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_quiet_subscription_is_kept_and_a_dead_one_is_noticed(redis_server, protocol):
    now = 0
    with Relay(redis_server.port) as relay:
        store = RedisStore(f"{relay.url}?protocol={protocol}", lambda: now)
        for _ in range(5):
            now, answers = now + 60, relay.answers
            assert store.news() == []
            until(lambda: relay.answers > answers)  # noqa: B023
            assert store.news() == []
        relay.silence_subscriptions()
        with closing(store), pytest.raises(StoreError, match="subscription"):
            for _ in range(8):
                now += 1
                store.news()


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl"])
def test_eviction_costs_only_a_fetch(site, redis_server, caplog, policy):
    shop, client = site(PRIVATE), redis.Redis.from_url(redis_server.url)
    crawl([shop.url()], RFC9309_STORE=redis_server.url)
    client.config_set("maxmemory-policy", policy, "maxmemory", 1)
    until(lambda: not client.dbsize())
    client.config_set("maxmemory", "10mb")
    outcome = crawl([shop.url(), shop.url("/private")], RFC9309_STORE=redis_server.url)
    assert outcome.fetched == [shop.url()] and len(shop.robots_hits) == 2


def test_a_full_redis_is_one_warning(site, redis_server, caplog):
    def fill(hit):
        redis.Redis.from_url(redis_server.url).config_set("maxmemory", 1)
        return "ok"

    shop = site("User-agent: *\nCrawl-delay: 0.4", {"*": fill})
    assert len(crawl(pages(shop, 6), RFC9309_STORE=redis_server.url).fetched) == 6
    assert caplog.text.count("Lost the store") == caplog.text.count("maxmemory") == 1


@pytest.fixture
def more_redis(tmp_path):
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path))
        servers[-1].start(*map(str, options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def cluster(more_redis, *slot_ranges):
    """Return the URL of each shard."""
    urls, first = [], None
    for slots in slot_ranges:
        bus = free_port()
        server = more_redis(
            *("--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-config-file", bus)
        )
        client, first = redis.Redis.from_url(server.url), first or (server.port, bus)
        client.execute_command("CLUSTER ADDSLOTSRANGE", *slots)
        client.execute_command("CLUSTER MEET", "127.0.0.1", *first)
        urls.append(server.url)
    clients = [redis.Redis.from_url(url) for url in urls]
    until(lambda: all(each.cluster("INFO")["cluster_state"] == "ok" for each in clients))
    return urls


def test_a_cluster_of_one_shard_works(site, more_redis, caplog):
    assert_shares(site, cluster(more_redis, (0, 16383))[0], caplog)


def test_a_cluster_of_several_shards_is_named_at_start(more_redis):
    for url in cluster(more_redis, (0, 8191), (8192, 16383)):
        with pytest.raises(StoreError, match="several shards"):
            open_store(url)


def test_a_sentinel_is_named_at_start(redis_server):
    port = free_port()
    Path("sentinel.conf").write_text(
        f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {redis_server.port} 1\n"
    )
    command = [need("redis-server"), "sentinel.conf", "--sentinel"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sentinel:
        try:
            assert any("+monitor" in line for line in sentinel.stdout)
            with pytest.raises(StoreError, match="Sentinel, name the primary"):
                open_store(f"redis://127.0.0.1:{port}/0")
        finally:
            sentinel.kill()


def test_an_address_that_follows_a_failover_works(redis_server, more_redis):
    successor, write = more_redis(), [Command(Verb.WRITE, "key", b"value", 100)]
    with Relay(redis_server.port) as relay, closing(open_store(relay.url)) as store:
        redis.Redis.from_url(redis_server.url).replicaof("127.0.0.1", successor.port)
        for attempt in (lambda: store.run(write), store.reconnect):
            with pytest.raises(StoreError, match="replica; name the primary"):
                attempt()
        relay.target = successor.port
        store.reconnect()
        store.run(write)
    assert redis.Redis.from_url(successor.url).get("rfc9309:1:key") == b"value"
