"""The `admin` port: health checks, metrics and the status page. It changes nothing."""
