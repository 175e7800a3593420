"""The bundled defences. `policies.defence` has the protocol."""
