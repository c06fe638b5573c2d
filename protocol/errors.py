"""What a peer can do wrong. After any of these the connection is of no more use."""


class ProtocolError(Exception):
    """The bytes are not the Forward protocol. The message never quotes a record or a secret."""


class LimitError(ProtocolError):
    """The input passed a stated limit of size or nesting."""


class HandshakeError(ProtocolError):
    """The server refused us, or could not prove that it holds the shared key."""


def refusal(error: Exception, where: str) -> ProtocolError:
    """The kernel's ValueError or OverflowError as the peer's fault."""
    return (LimitError if isinstance(error, OverflowError) else ProtocolError)(f"{where}: {error}")
