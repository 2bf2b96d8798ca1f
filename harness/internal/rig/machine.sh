# Boots a machine: run as process 1 of new namespaces, with its directory as $1.
# It sees this computer's /usr, /etc and /var, and keeps its changes to itself.
cd "$1"
read -r pid _ </proc/self/stat
mount --bind root root
for dir in usr etc var; do
	mkdir -p root/$dir changes/$dir work/$dir
	mount -t overlay -o lowerdir=/$dir,upperdir=changes/$dir,workdir=work/$dir overlay root/$dir
done
cd root
for dir in bin sbin lib lib64; do ln -sfn usr/$dir $dir; done
mkdir -p proc sys dev run tmp mnt old
chmod 1777 tmp
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 run run
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/fuse dev
pivot_root . old
umount -l /old
echo "$pid"

hostname "$2"
if [ ! -e /installed ]; then
	# Nothing of this computer's starts: only the journal, sshd and fstab.
	rm -rf /etc/systemd/system/* /lib/systemd/system/*.wants /etc/init.d/* /etc/rc?.d/* /etc/ssh/* \
		/etc/hosts /etc/hostname /etc/resolv.conf /etc/fstab /etc/crypttab /etc/machine-id /etc/dpkg/dpkg.cfg.d/* \
		/etc/steadfs /var/lib/steadfs /var/lib/zookeeper/version-2 /var/log/journal/* /var/lib/man-db/auto-update
	find /lib/systemd/system-generators ! -type d ! -name systemd-fstab-generator -delete
	cp -r /root/etc/. /etc
	rm -r /root/etc
	tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
	mkdir -p /var/log/journal
	usermod -p '*' root
	systemctl --root=/ -q add-wants multi-user.target ssh.service remote-fs.target systemd-journald.service systemd-journal-flush.service
	touch /installed
fi
exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-syslog,-audit_control,-audit_read \
	env -i container=harness /lib/systemd/systemd --unit=multi-user.target
