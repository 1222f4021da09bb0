"""One download's claim to be the one that fetches its file."""

from sluice.cache.claims import Claims


class Claim:
    def __init__(self, claims: Claims, name: str) -> None:
        self.name = name
        self.taken = False
        self.impossible = False  # claims cannot be made, so nobody is waited for and nothing is cached
        self._claims = claims

    def take(self) -> bool:
        try:
            self.taken = self.held or self._claims.take(self.name)
        except OSError:
            self.taken, self.impossible = False, True
        return self.taken

    @property
    def held(self) -> bool:
        """It is lost if the batch is suspended for long."""
        return self.taken and self._claims.holds(self.name)

    def release(self) -> None:
        if self.taken:
            self.taken = False
            self._claims.release(self.name)
