"""Real Fluentd and Fluent Bit sending to the daemon. One run of each has an output for every setting."""

import json

import pytest

from forwarder import log
from tests.receiver.harness import Site, route
from tests.support import peers
from tests.support.certificates import make_certificates

RECORDS = [{"n": n, "text": "日本語 é\n", "nested": {"a": [1, 2.5, None]}} for n in range(300)]
SECURITY = {"shared_key": "example-key", "users": [{"username": "shipper", "password": "example-password"}]}


@pytest.fixture
def certificates(tmp_path):
    return make_certificates(tmp_path)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a daemon in a folder of its own."""
    sites = []

    def start(name, **options):
        (tmp_path / name).mkdir()
        sites.append(site := Site(tmp_path / name))
        main = route(tag_key="tag", time_key="time")
        main["out"]["path_prefix"] = f"{site.path}/out/main/"
        return site.configure(main, data_dir=str(site.data), **options).start()

    (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    yield start
    for site in sites:
        site.stop()
        site.log_file.close()
    log.configure()


@pytest.fixture
def sites(start, certificates):
    tls = {"cert_file": certificates.cert, "key_file": certificates.key, "client_ca_file": certificates.ca}
    return {
        **{name: start(name) for name in ("default", "acks", "gzip", "integer", "single")},
        "key": start("key", security=SECURITY),
        "tls": start("tls", security=SECURITY, listen={"port": 0, "tls": tls}),
    }


def check_arrival(peer, sites):
    for name, site in sites.items():
        peer.until(lambda site=site: len(site.records()) >= len(RECORDS))
        records = site.records()
        times = {record.pop("time") for record in records}
        assert sorted(records, key=lambda r: r["n"]) == [r | {"tag": "app.web"} for r in RECORDS], name
        assert all(time.endswith(".000000000Z") for time in times) == (name == "integer"), name
        assert site.rejects() == [], name
        assert site.daemon.server.counts.refused == 0, name
        assert (sum(site.daemon.broker.intake.counts.acks) > 0) == (name != "default"), name
    assert not [line for line in peer.log().splitlines() if "error]" in line or "warn]" in line]


def test_fluentd(tmp_path, sites, certificates):
    acks = "require_ack_response true\n"
    security = f"{acks}<security>\nself_hostname agent\nshared_key example-key\n</security>\n"
    settings = {
        "default": "",
        "acks": f"{acks}heartbeat_type udp\n",
        "gzip": f"{acks}compress gzip\n",
        "integer": f"{acks}time_as_integer true\n",
        "single": f"{acks}keepalive true\n",
        "key": security,
        "tls": f"""{security}compress gzip
            transport tls
            tls_cert_path {certificates.ca}
            tls_client_cert_path {certificates.client_cert}
            tls_client_private_key_path {certificates.client_key}
        """,
    }
    stores = "".join(
        f"""<store>
          @type forward
          {settings[name]}
          <server>
            name localhost
            host 127.0.0.1
            port {site.port}
            username shipper
            password example-password
          </server>
          <buffer>
            flush_interval 0.1
          </buffer>
        </store>
        """
        for name, site in sites.items()
    )
    config = f"""<source>
          @type tail
          path in.jsonl
          pos_file in.position
          read_from_head true
          tag app.web
          <parse>
            @type json
          </parse>
        </source>
        <match app.**>
          @type copy
          {stores}
        </match>
    """
    with peers.fluentd(tmp_path, config) as peer:
        check_arrival(peer, sites)


def tail(tmp_path, **parser):
    lines = ["[PARSER]", *(f"    {k} {v}" for k, v in {"name": "lines", "format": "json", **parser}.items())]
    (tmp_path / "parsers.conf").write_text("\n".join(lines) + "\n")
    source = {"name": "tail", "path": "in.jsonl", "read_from_head": "on", "parser": "lines", "tag": "app.web"}
    return ("SERVICE", {"parsers_file": "parsers.conf"}), ("INPUT", source)


def forward(port, **settings):
    return "OUTPUT", {"name": "forward", "match": "*", "host": "127.0.0.1", "port": port, **settings}


ACKS = {"require_ack_response": "on"}
MESSAGE_MODE = {"tag": "app.web$absent"}
WITH_METADATA = {"name": "dummy", "dummy": '{"n": 4}', "metadata": '{"key": 1}', "samples": 1}
WITH_METADATA |= {"start_time_sec": 1700000000, "start_time_nsec": 0, "fixed_timestamp": "on"}


def test_fluent_bit(tmp_path, sites, certificates):
    security = ACKS | {"shared_key": "example-key", "username": "shipper", "password": "example-password"}
    tls = {"tls": "on", "tls.ca_file": certificates.ca, "tls.vhost": "localhost"}
    tls |= {"tls.crt_file": certificates.client_cert, "tls.key_file": certificates.client_key}
    settings = {
        "default": {},
        "acks": ACKS,
        "gzip": ACKS | {"compress": "gzip"},
        "integer": ACKS | {"time_as_integer": "on"},
        "single": ACKS | MESSAGE_MODE,
        "key": security,
        "tls": security | tls | {"compress": "gzip"},
    }
    outputs = [forward(site.port, **settings[name]) for name, site in sites.items()]
    with peers.fluent_bit(tmp_path, *tail(tmp_path), *outputs) as peer:
        check_arrival(peer, sites)


def test_fluent_bits_real_repeats_with_whole_seconds_are_kept(tmp_path, start):
    modes = {"plain": {}, "gzip": {"compress": "gzip"}, "integer": {"time_as_integer": "on"}}
    modes |= {"single": MESSAGE_MODE, "single-integer": MESSAGE_MODE | modes["integer"]}
    sites = {name: start(name) for name in modes}
    outputs = [forward(site.port, **ACKS, **modes[name]) for name, site in sites.items()]
    lines = [json.dumps({"t": "1700000000", "n": n, "nested": {"a": [n]}}) + "\n" for n in (1, 2, 3)]
    (tmp_path / "in.jsonl").write_text("".join(lines))
    inputs = [*tail(tmp_path, time_key="t", time_format="%s"), ("INPUT", WITH_METADATA)]
    for run in (1, 2):
        with peers.fluent_bit(tmp_path, *inputs, *outputs) as peer:
            for name, site in sites.items():
                acks, due = site.daemon.broker.intake.counts.acks, run * (4 if "single" in name else 2)
                peer.until(lambda acks=acks, due=due: sum(acks) >= due)
    for name, site in sites.items():
        site.stop()
        assert site.numbers() == [1, 1, 2, 2, 3, 3, 4, 4], name


def test_fluent_bits_metrics_are_set_aside(tmp_path, start):
    site = start("metrics")
    source = ("INPUT", {"name": "fluentbit_metrics", "scrape_on_start": "on", "scrape_interval": 1})
    with peers.fluent_bit(tmp_path, source, forward(site.port, **ACKS)) as peer:
        peer.until(site.rejects)
    assert "metrics" in site.rejects()[0]["reason"]
    assert site.records() == []
