# Envoy in front of lastword replicas, such that no call fails while one of them can serve it.

admin:
  address:
    socket_address: { address: 127.0.0.1, port_value: 9901 }

overload_manager:
  resource_monitors:
    - name: envoy.resource_monitors.global_downstream_max_connections
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
        max_active_downstream_connections: 10000

static_resources:
  listeners:
    - name: grpc
      address:
        socket_address: { address: 0.0.0.0, port_value: 8001 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: grpc
                stream_idle_timeout: 0s # the default cuts a call that has been queued for 300 s
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: lastword
                      domains: ["*"]
                      # Envoy retries only before the first header, and a replica refuses only then, so no
                      # answer is sent twice.
                      routes:
                        - match:
                            prefix: /
                            headers: [{ name: lastword-session, string_match: { safe_regex: { regex: .+ } } }]
                          route:
                            cluster: sessions
                            hash_policy: [{ header: { header_name: lastword-session } }]
                            timeout: 0s # the default cuts an answer at 15 s
                            retry_policy:
                              # With `resource-exhausted`, since a client would only reach the same queue again.
                              retry_on: unavailable,cancelled,connect-failure,refused-stream,reset,resource-exhausted,retriable-headers
                              # NOT_FOUND and FAILED_PRECONDITION: another replica may have the model, the
                              # version or the fingerprint, and a client cannot ask for another.
                              retriable_headers: &model_differs
                                - { name: grpc-status, string_match: { safe_regex: { regex: 5|9 } } }
                              num_retries: 3
                              retry_host_predicate: &another_replica
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                              host_selection_retry_max_attempts: 100
                        - match: { prefix: / }
                          route:
                            cluster: lastword
                            timeout: 0s
                            retry_policy:
                              # `resource-exhausted` is left to the client, since Envoy would ignore its pushback.
                              retry_on: unavailable,cancelled,connect-failure,refused-stream,reset,retriable-headers
                              retriable_headers: *model_differs
                              num_retries: 3
                              retry_host_predicate: *another_replica
                              # A replica that refuses looks idle, so most picks are of one that has been tried.
                              host_selection_retry_max_attempts: 100

  clusters:
    - name: lastword
      lb_policy: LEAST_REQUEST # answers differ too much in length for taking turns
      common_lb_config: &heed_health
        # By default, once over half of the replicas are unhealthy, they all get calls again.
        healthy_panic_threshold: { value: 1 }
        update_merge_window: 0s # by default a change of health may wait a second
      load_assignment: &replicas
        cluster_name: lastword
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: replica-1, port_value: 8001 }
              - endpoint:
                  address:
                    socket_address: { address: replica-2, port_value: 8001 }
      cluster_type: &dns
        name: envoy.cluster.dns
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.clusters.dns.v3.DnsCluster
          dns_lookup_family: V4_PREFERRED
          dns_refresh_rate: 1s # a new container may have a new address
      connect_timeout: 1s
      typed_extension_protocol_options: &http2
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              # A machine that loses power closes no connection, so only a ping shows that its streams broke.
              connection_keepalive: { interval: 5s, timeout: 10s }
      circuit_breakers: &no_limits
        # The replicas bound their own queues. By default only three calls may be retrying at once.
        thresholds: [{ max_requests: 65536, max_pending_requests: 65536, max_retries: 65536 }]
      health_checks: &health_checks
        - grpc_health_check: {}
          interval: 1s # --drain-delay-seconds must be longer
          no_traffic_interval: 1s # the default is 60 s, and is still running when traffic begins
          timeout: 2s
          healthy_threshold: 1
          unhealthy_threshold: 2 # for time-outs; NOT_SERVING counts at once

    # The same replicas, for calls that name a conversation, which stays with the one that has its cache.
    - name: sessions
      lb_policy: RING_HASH
      common_lb_config: *heed_health
      load_assignment: *replicas
      cluster_type: *dns
      connect_timeout: 1s
      typed_extension_protocol_options: *http2
      circuit_breakers: *no_limits
      health_checks: *health_checks
