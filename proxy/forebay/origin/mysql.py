"""How a DSN becomes a connection to MySQL or MariaDB, for the loaders and the follower alike."""

import ssl
from typing import Any

from sqlalchemy import URL
from sqlalchemy.dialects.mysql.pymysql import dialect

from forebay.identity.files import FileError

_OPTIONS = ("charset", "ssl_ca", "ssl_cert", "ssl_key", "unix_socket")


def connection_options(url: URL) -> dict[str, Any]:
    """Raises FileError."""
    if unknown := url.query.keys() - _OPTIONS:
        raise FileError(f"a dsn has the option {min(unknown)!r}; MySQL takes {', '.join(_OPTIONS)}")
    options = dict(dialect().create_connect_args(url.set(drivername="mysql+pymysql"))[1])
    if files := options.get("ssl"):
        try:
            options["ssl"] = ssl.create_default_context(cafile=files.get("ca"))
            if "cert" in files:
                options["ssl"].load_cert_chain(files["cert"], files.get("key"))
        except OSError as error:
            raise FileError(f"a dsn's ssl_ca, ssl_cert or ssl_key: {error.strerror}") from None
    return options


def time_limit(seconds: float) -> str:
    """These servers go on with a query whose client has left. Each skips the other's comment."""
    mariadb, mysql = (
        f"max_statement_time = {seconds:f}",
        f"max_execution_time = {seconds * 1000:.0f}",
    )
    return f"SET /*M! {mariadb} */ /*!50708 {mysql} */"
