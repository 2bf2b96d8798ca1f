# Kills the NameNode that listens on the address $1, and nothing else.
# Succeeds once nothing listens there.
set -eu
PATH=$PATH:/usr/sbin:/sbin
listeners=$(ss -Hltnp src "$1")
[ -n "$listeners" ] || exit 0
pids=$(echo "$listeners" | grep -o 'pid=[0-9]*' | cut -d= -f2 | sort -u)
if [ -z "$pids" ]; then
	echo "another user's process listens on $1: fence as the NameNode's user"
	exit 1
fi
for pid in $pids; do
	if ! tr '\0' '\n' <"/proc/$pid/cmdline" | grep -qx namenode; then
		echo "process $pid listens on $1 and is not a NameNode"
		exit 1
	fi
done
kill -KILL $pids
# A supervisor may start a new NameNode, a standby, before the port is seen free.
for pid in $pids; do
	while ss -Hltnp src "$1" | grep -q "pid=$pid,"; do sleep 0.02; done
done
