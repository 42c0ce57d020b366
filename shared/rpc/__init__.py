"""Serialization and pagination, for both the gRPC client and the server."""
