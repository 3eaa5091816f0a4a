apiVersion: 1
providers:
  - name: Forebay
    type: file
    options: { path: /etc/grafana/dashboards }
