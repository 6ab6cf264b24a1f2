"""Process-level services: clock, workers, metrics, authorization and admission control."""
