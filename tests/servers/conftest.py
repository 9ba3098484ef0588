from tests.servers.support import reach, site

__all__ = ["reach", "site"]
