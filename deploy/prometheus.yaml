# For a Prometheus, or an agent of one, on the head: the metrics are on loopback, like everything else.
scrape_configs:
  - job_name: passerby
    static_configs:
      - targets: ["127.0.0.1:9464"]
