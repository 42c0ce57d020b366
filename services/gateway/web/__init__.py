"""The web page: static files, and a bridge from the browser to the gRPC server."""
