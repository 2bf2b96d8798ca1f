# The Debian package. scripts/package sets the variables.
name: steadfs
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: SteadFS maintainers <maintainers@steadfs.invalid>
description: |-
  POSIX filesystem that survives the loss of its servers
  HDFS's high-availability architecture under a FUSE mount, in one static binary.
depends: [passwd]
recommends: [fuse3]
suggests: [zookeeper]
umask: 0o022
contents:
  - { src: "${BINARY}", dst: /usr/bin/steadfs, expand: true }
  # mount(8) looks in /sbin, which is /usr/sbin, and on a remount for the kernel's name of the type.
  - { src: ../bin/steadfs, dst: /usr/sbin/mount.steadfs, type: symlink }
  - { src: ../bin/steadfs, dst: /usr/sbin/mount.fuse.steadfs, type: symlink }
  - { src: ../bin/steadfs, dst: /usr/sbin/mount.fuseblk.steadfs, type: symlink }
  - { src: packaging/*.service, dst: /usr/lib/systemd/system/ }
  - { src: ../steadfs-mounts.service, dst: /usr/lib/systemd/system/remote-fs.target.wants/steadfs-mounts.service, type: symlink }
  - { dst: /etc/steadfs, type: dir }
  - { src: "${STAGE}/man", dst: /usr/share/man, type: tree, expand: true }
  - { src: mount.steadfs.8.gz, dst: /usr/share/man/man8/mount.fuse.steadfs.8.gz, type: symlink }
  - { src: mount.steadfs.8.gz, dst: /usr/share/man/man8/mount.fuseblk.steadfs.8.gz, type: symlink }
  - { src: "${STAGE}/completion.bash", dst: /usr/share/bash-completion/completions/steadfs, expand: true }
  - { src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/vendor-completions/_steadfs, expand: true }
  - { src: "${STAGE}/completion.fish", dst: /usr/share/fish/vendor_completions.d/steadfs.fish, expand: true }
  - { src: docs, dst: /usr/share/doc/steadfs, type: tree }
  - { src: "${STAGE}/copyright", dst: /usr/share/doc/steadfs/copyright, expand: true }
  - { src: "${STAGE}/changelog.gz", dst: /usr/share/doc/steadfs/changelog.gz, expand: true }
  - { src: "${STAGE}/NEWS.gz", dst: /usr/share/doc/steadfs/NEWS.gz, expand: true }
  - { src: packaging/lintian-overrides, dst: /usr/share/lintian/overrides/steadfs }
scripts:
  postinstall: packaging/postinst
  preremove: packaging/prerm
  postremove: packaging/postrm
