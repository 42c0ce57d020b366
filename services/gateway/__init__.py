"""The server: Ray Serve deployments around the library's classes, behind one gRPC gateway."""
