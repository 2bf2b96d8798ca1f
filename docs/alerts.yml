# Example alert rules for Prometheus. They expect the job to be named steadfs.
groups:
  - name: steadfs-data
    rules:
      - alert: SteadFSBlocksUnreadable
        expr: steadfs_missing_blocks > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} blocks of {{ $labels.nameservice }} cannot be read. Bring back the DataNodes that are down; 'steadfs fsck' names the files."
      - alert: SteadFSBlocksEndangered
        expr: steadfs_blocks_endangered == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Some blocks of {{ $labels.nameservice }} survive no further loss. Bring back or add a DataNode."
      - alert: SteadFSRepairStalled
        expr: steadfs_degraded_blocks > 0 and delta(steadfs_degraded_blocks[15m]) >= 0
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
      - alert: SteadFSNotWritable
        expr: steadfs_writable == 0 or steadfs_safe_mode == 1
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
          summary: "{{ $labels.nameservice }} is over 90% full. Delete files, or add a disk or a DataNode."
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
