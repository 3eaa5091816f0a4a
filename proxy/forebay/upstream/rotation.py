"""The login that the sidecar holds, when it comes from files.

Redis checks a password only at AUTH, so open links outlive their password. They do not outlive
their user: when that changes, they log in again before the old one is deleted.
"""

from forebay.config.security import CredentialsSettings
from forebay.identity.files import Watched, read_line
from forebay.upstream.endpoint import Credentials, Login
from forebay.upstream.topology import Topology


class RotatingCredentials(Credentials):
    def __init__(self, settings: CredentialsSettings, default_user: bytes) -> None:
        user_file, password_file = settings.username_file, settings.password_file
        assert password_file is not None

        def load() -> Login:
            return Login(
                read_line(user_file) if user_file else default_user, read_line(password_file)
            )

        files = {"credentials.username_file": user_file, "credentials.password_file": password_file}
        self._files = Watched(files, load)
        self._accepted: list[Login] = []
        self._former: list[Login] = []  # with steady links, it may have been valid and never tried
        super().__init__(self._files.current())
        self.identity = b"the sidecar's own"  # so links and cached entries carry over

    def logins(self) -> list[Login]:
        """A file can change before upstream does, and a Cluster's nodes change one by one."""
        if (current := self._files.current()) != self.login:
            self._former, self.login = [self.login], current
        return list(dict.fromkeys([self.login, *self._former, *reversed(self._accepted)]))

    def accepted(self, login: Login) -> None:
        if login not in self._accepted:
            self._accepted = [*self._accepted[-1:], login]

    def tick(self, topology: Topology, now: float) -> None:
        self.logins()
        for node in topology.nodes.values():
            for link in node.links:
                if not link.borrowed:
                    link.renew_login(now)
