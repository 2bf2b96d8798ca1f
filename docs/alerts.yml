# Example alert rules for Prometheus. They expect the job to be named steadfs.
groups:
  - name: steadfs-data
    rules:
      - alert: SteadFSBlocksUnreadable
        expr: steadfs_missing_blocks > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} blocks of {{ $labels.nameservice }} cannot be read. Bring back the DataNodes and disks that are down, and wipe none; 'steadfs fsck' names the files."
      - alert: SteadFSNamespaceMismatched
        expr: steadfs_namespace_mismatched == 1
        labels: {severity: critical}
        annotations:
          summary: "The DataNodes of {{ $labels.nameservice }} hold data that its namespace does not know. Restore the metadata, and stay in safe mode."
      - alert: SteadFSDataNodesNotServing
        expr: steadfs_datanodes_not_serving > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} DataNodes of {{ $labels.nameservice }} run but cannot serve their shards. 'steadfs status' says why."
      - alert: SteadFSBlocksEndangered
        expr: steadfs_blocks_endangered == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Some blocks of {{ $labels.nameservice }} survive no further loss. Bring back or add a DataNode."
      - alert: SteadFSRepairStalled
        expr: steadfs_degraded_blocks > 0 and delta(steadfs_degraded_blocks[15m]) >= 0 unless steadfs_nodes_in_maintenance > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} blocks of {{ $labels.nameservice }} are degraded and not healing. Bring back or add a DataNode."
      - alert: SteadFSDiskFailed
        expr: steadfs_datanode_failed_disks > 0
        labels: {severity: warning}
        annotations:
          summary: "A disk of {{ $labels.node }} has failed. 'steadfs status' names it."
      - alert: SteadFSShardsDamaged
        expr: increase(steadfs_datanode_damaged_shards_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Shards on {{ $labels.node }} failed their checksums. They are rebuilt; check its disks."

  - name: steadfs-service
    rules:
      - alert: SteadFSNoActiveNameNode
        # By what any daemon says, so that it also fires when no NameNode answers.
        expr: count by (nameservice) (steadfs_healthy) unless on (nameservice) steadfs_namenode_active == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No NameNode of {{ $labels.nameservice }} is active, so calls wait. See 'steadfs status'."
      - alert: SteadFSFull
        expr: steadfs_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.nameservice }} is full, so writes fail. 'steadfs status' says where room is lacking."
      - alert: SteadFSNotWritable
        expr: (steadfs_writable == 0 unless steadfs_full == 1) or steadfs_safe_mode == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.nameservice }} is in safe mode, or too few DataNodes can take writes. See 'steadfs status'."
      - alert: SteadFSProcessDown
        expr: up{job="steadfs"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Start it."
      - alert: SteadFSProcessUnwell
        expr: steadfs_healthy == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} {{ $labels.node }} runs but is not doing its part. 'steadfs status' says why."
      - alert: SteadFSJournalLag
        expr: steadfs_txid < on (nameservice) group_left max by (nameservice) (steadfs_txid{role="namenode"} offset 2m)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is over two minutes behind the journal. Check its disk and network."
      - alert: SteadFSFailovers
        expr: changes(max by (nameservice) (steadfs_last_failover_timestamp_seconds)[30m:1m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nameservice }} keeps failing over. See the ZKFCs' logs."
      - alert: SteadFSFillingUp
        expr: steadfs_free_bytes / steadfs_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nameservice }} is over 90% full. Add a disk or a DataNode, or delete files; 'steadfs status' names the holds that keep deleted ones."
      - alert: SteadFSFullSoon
        expr: predict_linear(max by (nameservice) (steadfs_free_bytes)[6h:5m], 86400) < 0 and on (nameservice) steadfs_free_bytes / steadfs_size_bytes < 0.4
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate {{ $labels.nameservice }} is full within a day. 'steadfs top --sort bytes' says who is writing."
      - alert: SteadFSVolumeNearlyFull
        expr: steadfs_volume_bytes / steadfs_volume_quota_bytes > 0.9 or steadfs_volume_inodes / steadfs_volume_inode_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The volume {{ $labels.volume }} of {{ $labels.nameservice }} is within a tenth of a limit. 'steadfs volume users' says who has it."
      - alert: SteadFSSlow
        expr: histogram_quantile(0.99, sum by (nameservice, le) (rate(steadfs_namenode_call_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in a hundred to {{ $labels.nameservice }} takes over a second. 'steadfs top' says who is loading it."
      - alert: SteadFSMountErrors
        expr: increase(steadfs_mount_io_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The mount at {{ $labels.instance }} gave programs EIO. Its log says why."
      - alert: SteadFSCertificateExpiring
        expr: steadfs_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.node }} expires within 30 days. Run 'steadfs cert renew'."
