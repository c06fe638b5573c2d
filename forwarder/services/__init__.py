"""Sources and destinations that are network services, one package each. See docs/services.md."""
