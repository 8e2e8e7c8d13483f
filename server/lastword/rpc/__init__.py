"""The gRPC front: services that pass calls to the service, and the standard ones beside them."""
