# For `promtool test rules`.
rule_files: [../../../../docs/alerts.yml]
tests:
  - name: a busy, healthy cluster raises nothing
    interval: 1m
    input_series:
      - {series: 'steadfs_healthy{nameservice="c",node="nn1",role="namenode"}', values: 1x60}
      - {series: 'steadfs_namenode_active{nameservice="c",node="nn1",role="namenode"}', values: 1x60}
      - {series: 'steadfs_txid{nameservice="c",node="nn1",role="namenode"}', values: 500+1000x60}
      - {series: 'steadfs_txid{nameservice="c",node="jn1",role="journalnode"}', values: 0+1000x60}
      - {series: 'steadfs_degraded_blocks{nameservice="c",node="nn1",role="namenode"}', values: 900-10x60}
      - {series: 'steadfs_last_failover_timestamp_seconds{nameservice="c",node="nn1"}', values: 0x40 7x20}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 50m, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'steadfs_healthy{nameservice="c",node="dn1",role="datanode"}', values: 0x60}
      - {series: 'up{job="steadfs"}', values: 0x60}
      - {series: 'steadfs_txid{nameservice="c",node="nn1",role="namenode"}', values: 9x60}
      - {series: 'steadfs_txid{nameservice="c",node="jn1",role="journalnode"}', values: 8x60}
      - {series: 'steadfs_missing_blocks{nameservice="c"}', values: 1x60}
      - {series: 'steadfs_blocks_endangered{nameservice="c"}', values: 1x60}
      - {series: 'steadfs_degraded_blocks{nameservice="c"}', values: 5x60}
      - {series: 'steadfs_full{nameservice="c"}', values: 1x60}
      - {series: 'steadfs_namespace_mismatched{nameservice="c"}', values: 1x60}
      - {series: 'steadfs_datanodes_not_serving{nameservice="c"}', values: 1x60}
      - {series: 'steadfs_safe_mode{nameservice="c"}', values: 1x60}
      - {series: 'steadfs_free_bytes{nameservice="c"}', values: 5x60}
      - {series: 'steadfs_size_bytes{nameservice="c"}', values: 100x60}
      - {series: 'steadfs_last_failover_timestamp_seconds{nameservice="c"}', values: 0+1x60}
      - {series: 'steadfs_datanode_failed_disks{nameservice="c"}', values: 1x60}
      - {series: 'steadfs_datanode_damaged_shards_total{nameservice="c"}', values: 0+1x60}
      - {series: 'steadfs_mount_io_errors_total{nameservice="c"}', values: 0+1x60}
      - {series: 'steadfs_certificate_expiry_timestamp_seconds{nameservice="c"}', values: 86400x60}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 50m, exp_samples: [{labels: '{}', value: 17}]}
  - name: trends raise their alerts, and maintenance is no stalled repair
    interval: 1m
    input_series:
      - {series: 'steadfs_free_bytes{nameservice="c"}', values: 300-1x60}
      - {series: 'steadfs_size_bytes{nameservice="c"}', values: 1000x60}
      - {series: 'steadfs_namenode_call_seconds_bucket{nameservice="c",le="1"}', values: 0+90x60}
      - {series: 'steadfs_namenode_call_seconds_bucket{nameservice="c",le="2"}', values: 0+100x60}
      - {series: 'steadfs_namenode_call_seconds_bucket{nameservice="c",le="+Inf"}', values: 0+100x60}
      - {series: 'steadfs_degraded_blocks{nameservice="c"}', values: 5x60}
      - {series: 'steadfs_volume_bytes{volume="/full"}', values: 95x60}
      - {series: 'steadfs_volume_quota_bytes{volume="/full"}', values: 100x60}
      - {series: 'steadfs_volume_inodes{volume="/crowded"}', values: 95x60}
      - {series: 'steadfs_volume_inode_limit{volume="/crowded"}', values: 100x60}
      - {series: 'steadfs_volume_bytes{volume="/unlimited"}', values: 95x60}
      - {series: 'steadfs_nodes_in_maintenance{nameservice="c"}', values: 1x60}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="SteadFSFullSoon"}', value: 1}
          - {labels: '{alertname="SteadFSSlow"}', value: 1}
          - {labels: '{alertname="SteadFSVolumeNearlyFull"}', value: 2}
