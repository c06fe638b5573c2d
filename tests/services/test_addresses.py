"""A host or URL is shown and stored, so a password inside one is refused without being repeated."""

import pytest

from forwarder.errors import ConfigError
from forwarder.registry import load_plugin

TABLE = {"user": "u", "database": "d", "table": "t", "mode": "insert"}
OBJECTS = {"bucket": "b", "path_prefix": "p", "file_ext": ".csv", "formatter": {"type": "csv"}}


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "12#hunter2"])
def test_a_password_in_an_address_is_refused(password):
    url = f"http://u:{password}@127.0.0.1"
    for section in [
        {"type": "postgresql", "host": url, **TABLE},
        {"type": "mysql", "host": url, **TABLE},
        {"type": "oracle", "url": f"jdbc:oracle:thin:@u/{password}@127.0.0.1", **TABLE},
        {"type": "oracle", "net_service_name": f"u/{password}@shop", **TABLE},
        {"type": "redis", "host": url, "key": "id"},
        {"type": "s3", "endpoint": url, **OBJECTS},
        {"type": "s3", "endpoint": "127.0.0.1", "http_proxy": {"host": url}, **OBJECTS},
        {"type": "bigquery", "endpoint": url, "dataset": "d", "table": "t"},
        {"type": "druid", "url": url, "datasource": "d"},
    ]:
        with pytest.raises(ConfigError, match="as options") as refused:
            load_plugin("output", section)
        assert "hunter2" not in str(refused.value)
