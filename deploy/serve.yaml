# On the head of a running cluster: serve deploy deploy/serve.yaml
# The gateway has its own gRPC server, so Serve's proxies stay off.
proxy_location: Disabled

applications:
  - name: passerby
    import_path: passerby.services.gateway.application:from_arguments
    route_prefix: null
    args:
      store: /data/store
      # Milvus Lite on the head. To use a Milvus server, add milvus_uri.
      vector_index: milvus
      serve:
        roots: [/data/footage]
        uploads: /data/footage
        web_port: 8000
        metrics_port: 9464
        # For GPU workers, give perception and embedding a fraction of a GPU, such as "gpus: 0.25".
        perception: {min_replicas: 0, max_replicas: 16, cpus: 4}
        examples: {min_replicas: 1, max_replicas: 2, cpus: 1}
        embedding: {min_replicas: 1, max_replicas: 8, cpus: 2}
