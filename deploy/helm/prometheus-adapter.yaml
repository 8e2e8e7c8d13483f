# Values for prometheus-community's prometheus-adapter chart, which gives lastword's autoscaler its gauges.
prometheus:
  url: http://prometheus-operated.monitoring.svc
  port: 9090
rules:
  custom:
    - seriesQuery: '{__name__=~"lastword_requests_(queued|running)", namespace!="", pod!=""}'
      resources:
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      # Over all of a pod's models. A minute's mean, so that one burst starts no pod.
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
