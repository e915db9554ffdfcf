"""Short hashes for names and labels. Many are stored, so what a given input yields must never change."""


def short_digest(content: str | bytes, length: int) -> str:
    import hashlib  # it loads OpenSSL, which most commands can do without

    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:length]
