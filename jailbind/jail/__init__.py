"""JailSpec -> Observation. This package knows nothing of intents."""
