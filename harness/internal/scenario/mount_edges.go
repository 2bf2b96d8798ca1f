package scenario

import (
	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "mount-options",
		Story: "Through the real mount(8) each option does what it means or is refused, on a bind mount, in another namespace and in the background.",
		Needs: []rig.Need{rig.Root}, Run: mountOptions,
	}, rig.Scenario{
		Name:  "fs-through-a-mount",
		Story: "`fs` takes paths inside a mount and refuses those that could mean another file, and `fs du` agrees with du(1).",
		Needs: []rig.Need{rig.Root}, Run: fsThroughMount,
	})
}

// shellChecks are for scripts. A command after ! would not stop one under sh -e.
const shellChecks = `
	refused() { want=$1; shift; if "$@" 2>"$said"; then exit 1; fi; grep -e "$want" "$said"; }
	await() { until "$@"; do sleep 0.05; done; }
	said=$1/said
`

// isolated runs a script whose mounts and processes end with it.
func isolated(t *rig.T, script string, args ...string) error {
	line := []string{"unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-exc", shellChecks + script, "sh", t.NewDir("script")}
	return t.Run(append(line, args...)...).Err()
}

// helperPrelude installs mount(8)'s helper for a script. The cluster's run directory is hidden, as its records hold pids from outside.
const helperPrelude = `cd "$1"; mkdir sbin mnt; mnt=$1/mnt
	for type in steadfs fuse.steadfs fuseblk.steadfs; do ln -s "$2" sbin/mount.$type; done
	mount -t overlay -o "lowerdir=$1/sbin:/sbin/" overlay /sbin/
	mount -t tmpfs none "$(dirname "$3")/run"
	own="config=$3,log=$1/log" name=$4
	m() { options=$1; shift; mount -t steadfs -o "$own,$options" "$@" "$name" "$mnt"; }
	mounted() { grep -q " $mnt .* fuse[blk]*.steadfs " "/proc/${1:-self}/mountinfo"; }
	nobody() { setpriv --reuid=65534 "$@"; }
`

func mountOptions(t *rig.T) {
	c := t.Cluster(rig.Options{})
	run := func(script string) error {
		return isolated(t, helperPrelude+script, t.Binary, c.ConfigPath(), c.Config.Nameservice)
	}
	t.Check("suid-and-dev", run(`
		m acl,user_xattr,fg
		cp /usr/bin/id mnt/id; chmod 4755 mnt/id; mknod mnt/null c 1 3; ln -s id mnt/link
		test "$(nobody env mnt/id -u)" = 65534; refused 'Permission denied' cat mnt/null
		refused contradict mount -o remount,allow_suid mnt
		mount -o remount,suid,allow_suid mnt
		test "$(nobody env mnt/id -u)" = 0; refused 'Permission denied' cat mnt/null
		mount -o remount,ro mnt
		test "$(nobody env mnt/id -u)" = 0
		umount mnt
		echo "$name $mnt steadfs _netdev,allow_suid,allow_dev,nosymfollow,$own 0 0" >fstab
		mount -T fstab "$mnt"
		test "$(nobody env mnt/id -u)" = 0; cat mnt/null
		refused 'levels of symbolic links' cat mnt/link
		mount -o remount,nosuid -t steadfs "$name" "$mnt"
		test "$(nobody env mnt/id -u)" = 65534
		umount mnt`))
	t.Check("refusals", run(`
		refused 'ACLs are always' m noacl
		refused 'timeout=30s' m soft
		refused 'open quote' sbin/mount.steadfs "$name" mnt -o "$own,context=\"a,ro"
		# mount(8) drops labels where there is no SELinux. No policy knows this one.
		refused 'kernel refuses context="u:r:none:s0:c1,c2"' sbin/mount.steadfs "$name" mnt -o "$own,context=\"u:r:none:s0:c1,c2\",ro"
		m soft,colour -s; umount mnt`))
	t.Check("on-a-mount-point", run(`
		mkdir below; mount --bind below mnt
		m rw; test -e mnt/id; refused busy m rw
		kill "$(pgrep -nf -- --leave-session)"
		await test ! -e mnt/id -a -d mnt; mountpoint mnt`))
	t.Check("reload-and-shutdown", run(`
		m write-behind; exec 9>mnt/open; echo one >&9
		before=$(pgrep -nf -- --leave-session); mount -o remount mnt
		test "$(pgrep -nf -- --leave-session)" != "$before"
		echo two >&9; "$2" end-mounts 9>&-
		! mounted || exit 1
		m rw 9>&-; test "$(xargs <mnt/open)" = 'one two'; umount mnt`))
	t.Check("namespace", run(`
		# Like a container, it has no config file, no /dev/fuse and no /proc.
		unshare -m sh -ec 'for dir in /dev "$1" /proc; do mount -n -t tmpfs none "$dir"; done; touch entered; exec sleep 600' sh "$(dirname "$3")" &
		box=$!; await test -e entered
		helper() { sbin/mount.steadfs "$name" "$mnt" -o "$own" -N "$box"; }
		gone() { ! mounted "$box"; }
		ended() { ! pgrep -f -- '--leave-sessio[n]$'; }
		helper; mounted "$box"; test -e "/proc/$box/root$mnt/id"; test ! -e mnt/id
		kill "$(pgrep -nf -- --leave-session)"; await gone
		helper; kill "$box"; await ended
		unshare -m sh -ec 'touch again; exec sleep 600' &
		box=$!; await test -e again
		m rw -N "$box"; mounted "$box"; test ! -e mnt/id
		kill "$(pgrep -nf -- --leave-session)"; await gone`))

	for _, n := range c.NameNodes() {
		n.Stop()
	}
	away := t.NewDir("away")
	wait := t.Go(func() {
		t.Check("background", isolated(t, helperPrelude+`
			# autofs lets only its own process group near a directory that it is mounting.
			setsid sbin/mount.steadfs "$name" mnt -o "$own" & group=$!
			await pgrep -g "$group" -f -- --leave-session
			kill "$group"; wait "$group" || true
			ended() { ! pgrep -f -- '--leave-sessio[n]$'; }; await ended
			m bg 2>"$said"; grep 'not mounted yet' "$said"; touch "$5/returned"
			await mounted; test -e mnt/id; umount mnt`, t.Binary, c.ConfigPath(), c.Config.Nameservice, away))
	})
	t.Shell(`until test -e "$1/returned"; do sleep 0.05; done`, away).OK()
	c.Heal()
	wait()
}

func fsThroughMount(t *rig.T) {
	c, other := t.Cluster(rig.Options{}), t.Local()
	other.Up().OK()
	const prelude = `bin=$2 config=$3 m=$4 foreign=$5 own=$1
		fs() { "$bin" fs "$@" --config "$config"; }
	`
	run := func(script string) error {
		return isolated(t, prelude+script, t.Binary, c.ConfigPath(), c.Mount.Dir, other.Mount)
	}
	t.Check("du", run(`
		mkdir -p "$m/du/a" "$m/du/b"; cd "$m/du"
		head -c 100000 /dev/urandom >a/file; ln a/file a/twin; ln a/file b/third; ln -s file a/link
		truncate -s 1G b/sparse; echo tail >>b/sparse
		test "$(fs du /du | cut -f1 | xargs)" = "$(du -sB1 a b | cut -f1 | xargs)"
		test "$(fs du -sb /du | cut -f1)" = "$(du -sb . | cut -f1)"
		fs du -s --json . | grep '"bytes":1073841833,"allocated":100864,"files":5,"directories":3'`))
	t.Check("paths", run(`
		mkdir -p "$m/a/sub" "$m/x"; echo inner >"$m/a/x"; echo one >"$m/a/f"; ln -s a/sub "$m/down"
		test "$(fs cat "$m/a/f")" = one; test "$(fs cat "$m/down/../f")" = one
		ln -s "$m/a" "$own/short"; test "$(fs cat "$own/short/f")" = one
		cd "$m/a"; echo two | fs put - g; fs mv g sub/; fs get sub/g "$own"; test "$(cat "$own/g")" = two
		test "$(fs cat ./x)" = inner; fs rm ../a/sub/g; refused 'no such file' fs cat /a/sub/g
		mkdir "$own/bind"; mount --bind "$m/a" "$own/bind"; test "$(fs cat "$own/bind/f")" = one`))
	t.Check("ambiguity", run(`
		before=$(fs ls -R /)
		cd "$m/a"
		refused ambiguous fs rm -r f x
		refused '"\."' fs rm -r .
		refused 'is the root' fs rm -r "$m"
		refused 'out of it' fs rm -r ../../x
		refused 'not one that this cluster serves' fs rm -r "$foreign/x"
		mkdir "$own/ro"; mount --bind -o ro "$m" "$own/ro"; refused read-only fs rm "$own/ro/a/f"
		mount -t tmpfs none "$m/a/sub"; refused 'out of it' fs rm -r "$m/a/sub"; umount "$m/a/sub"
		test "$(fs ls -R /)" = "$before"

		ln -s /a abs; refused 'out of it' fs rm abs/f; refused 'out of it' fs put -f "$said" abs; fs rm abs
		fs mkdir -p --from-root "$m/a"; refused ambiguous fs rm "$m/a/f"
		fs mv /a /moved; fs mkdir /a; echo new | fs put - /a/f; test "$(fs cat ./f)" = one
		mkdir "$own/lazy"; mount --bind "$m" "$own/lazy"; cd "$own/lazy/du"; umount -l "$own/lazy"
		refused 'removed or unmounted' fs rm -r x
		test "$(fs cat /a/f /moved/f /moved/x | xargs)" = 'new one inner'; fs rm -r --from-root x`))
	other.Down().OK()
}
