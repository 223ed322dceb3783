global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: tailrace
    static_configs:
      - targets: ["kafka:9464"] # The worker shares Kafka's network, and so its name.
