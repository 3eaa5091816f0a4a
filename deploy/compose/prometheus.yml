global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [../monitoring/alerts.yml]
scrape_configs:
  - job_name: forebay
    static_configs:
      - targets: ["forebay:9380"]
