"""Three replicas behind Envoy, under load from every client, while things go wrong. drill.py is the story."""
