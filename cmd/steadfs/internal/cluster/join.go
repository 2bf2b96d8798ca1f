package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/admission"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/ops/deploy"
	"github.com/steadfs/steadfs/internal/ops/host"
	"github.com/steadfs/steadfs/internal/ops/members"
)

// tokenRoles are what a host can join as.
var tokenRoles = map[string]credentials.Role{
	"server": credentials.Node, "admin": credentials.Admin, "client": credentials.Client, "read-only": credentials.ReadOnly,
}

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "token", GroupID: cli.GroupOperate, Short: "Let a new machine join", Example: "  steadfs token create --role server"}
	create := &cobra.Command{
		Use:     "create --role ROLE",
		Short:   "Print the command with which one machine can join, once",
		Long:    "Run it on the NameNode's host that has the certificate authority beside its config file.\nWith --volume it also works on any host that has an admin's certificate.",
		Example: "  steadfs token create --role server\n  steadfs token create --role client --volume /projects/genome\n  steadfs token create --role client --root-squash --name web1 --ttl 2h",
		Args:    cobra.NoArgs,
	}
	var id credentials.Identity
	flags := create.Flags()
	role := flags.String("role", "", "the `ROLE`: server, admin, client or read-only")
	ttl := flags.Duration("ttl", 15*time.Minute, "how long the token lasts, up to 24h")
	validity := flags.Duration("valid-for", credentials.Validity, "how long the machine's certificate lasts; it renews itself after two thirds of that")
	flags.StringVar(&id.Name, "name", "", "only the machine of this `NAME` may use it")
	limits := addLimitFlags(create)
	cli.AddHostFlag(create)
	create.RunE = func(cmd *cobra.Command, _ []string) error {
		if id.Role = tokenRoles[*role]; id.Role == "" {
			return cli.ExitWith(cli.ExitUsage, errors.New("say what the machine joins as: add --role with server, admin, client or read-only"))
		}
		if err := limits.apply(cmd, &id); err != nil {
			return err
		}
		return createToken(cmd, id, *validity, *ttl)
	}
	cmd.AddCommand(create)
	return cmd
}

func createToken(cmd *cobra.Command, id credentials.Identity, validity, ttl time.Duration) error {
	env, err := cli.ClientEnv(cmd)
	if err != nil {
		return err
	}
	address, token, err := invite(cmd, env, id, validity, ttl)
	if err != nil {
		return err
	}
	name := ""
	if id.Name != "" {
		name = " --name " + id.Name
	}
	fmt.Fprintf(cmd.OutOrStdout(), "steadfs join %s --token %s%s\n", cli.ShellWord(address), token, name)
	return nil
}

func invite(cmd *cobra.Command, env daemon.Env, id credentials.Identity, validity, ttl time.Duration) (address string, token credentials.JoinToken, err error) {
	nodes, _ := host.Share(cmd.Context(), env.Config, cmd.Flag("host").Value.String()) // having none is refused below
	i := slices.IndexFunc(nodes, func(n config.Node) bool { return n.Role == config.RoleNameNode })
	elsewhere := i < 0 || cli.Missing(env.Config.AuthorityDir()) || env.Config.Security.Insecure
	if id.Volumes.Limited() && (elsewhere || env.Endpoint().Credentials.Certificate().Role != credentials.Node) {
		return admission.Invite(cmd.Context(), env, id, validity, ttl)
	} else if elsewhere {
		return "", token, errors.New("tokens are made on a NameNode's host that has the directory 'authority' beside its config file: run this there, move that directory to one, or use 'steadfs cert issue'")
	}
	a, err := credentials.OpenAuthority(env.Config.AuthorityDir())
	if err == nil {
		token, err = a.Invite(env.Endpoint().Credentials, id, validity, ttl)
	}
	return nodes[i].Address, token, err
}

// joining is the flags of join.
type joining struct {
	token, name, mount, rack string
	run, dirs                []string
	zooKeeper                bool
}

func joinCommand() *cobra.Command {
	var j joining
	cmd := &cobra.Command{
		Use:     "join ADDRESS --token TOKEN",
		GroupID: cli.GroupOperate,
		Short:   "Make this machine a server or a client of a cluster",
		Long: `Verifies the cluster by the token, makes a key, and gets a certificate and the config
file, which go to /etc/steadfs. The token says whether the machine becomes a server.
A server's daemons are then added to the cluster and started.`,
		Example: `  steadfs join host1:7400 --token TOKEN --mount /mnt/prod
  steadfs join host1:7400 --token TOKEN --run datanode,journalnode`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return j.join(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&j.token, "token", "", "the `TOKEN` from 'steadfs token create' (default $STEADFS_TOKEN)")
	flags.StringVar(&j.name, "name", "", "this machine's `NAME`; for a server, a name or address at which the others reach it (default its host name)")
	flags.StringSliceVar(&j.run, "run", nil, "a server's `ROLE,...`: datanode, journalnode, namenode (default datanode, unless the cluster has members here)")
	flags.StringSliceVar(&j.dirs, "dirs", nil, "a new DataNode's `DIR,...`, one on each disk (default as another's)")
	flags.StringVar(&j.rack, "rack", "", "a new DataNode's `RACK`")
	flags.StringVar(&j.mount, "mount", "", "also mount the cluster on `DIR`, now and at each boot")
	flags.BoolVar(&j.zooKeeper, "zookeeper", false, "also run this host's server of the cluster's own ZooKeeper")
	return cmd
}

// check finds bad input before the token is used up.
func (j *joining) check(address string) (token credentials.JoinToken, err error) {
	for _, role := range j.run {
		err = cmp.Or(err, members.CheckRole(role))
	}
	if err = cmp.Or(err, config.CheckAddress(address)); err == nil && j.name == "" {
		j.name, err = os.Hostname()
	}
	if err == nil && j.mount != "" {
		j.mount, err = filepath.Abs(j.mount)
	}
	if err != nil {
		return token, err
	}
	return credentials.ParseJoinToken(cmp.Or(j.token, os.Getenv("STEADFS_TOKEN")))
}

func (j *joining) join(cmd *cobra.Command, address string) error {
	token, err := j.check(address)
	if err != nil {
		return cli.ExitWith(cli.ExitUsage, err)
	}
	m, err := thisMachine(cmd, j.zooKeeper)
	if err == nil && j.mount != "" && !m.managed {
		err = errors.New("--mount needs the package, systemd and the usual config file: leave it out, and then run 'steadfs mount'")
	}
	if err == nil {
		err = admission.Join(cmd.Context(), rpc.TCP{}, address, token, j.name, m.path)
	}
	if err != nil {
		return err
	}
	if err := cmd.Flag("config").Value.Set(m.path); err != nil {
		return err
	}
	env, err := cli.ClientEnv(cmd)
	if err != nil {
		return err
	}
	role, w := env.Endpoint().Credentials.Certificate().Role, cmd.OutOrStdout()
	fmt.Fprintf(w, "%s has joined %s with the role %s. Its config file is %s.\n", j.name, env.Config.Nameservice, role, cli.Printable(m.path))
	if role == credentials.Node {
		err = j.serve(m, env)
	} else if len(j.run)+len(j.dirs) > 0 || j.zooKeeper {
		err = errors.New("the token was not a server's, so nothing runs here: get one with 'steadfs token create --role server'")
	}
	if err != nil || j.mount == "" {
		return err
	}
	if err = deploy.Mount(cmd.Context(), env.Config.Nameservice, j.mount); err == nil {
		fmt.Fprintf(w, "Mounted at %s\n", cli.Printable(j.mount))
	}
	return err
}

// serve adds the members that this host lacks, and starts it.
func (j *joining) serve(m machine, env daemon.Env) error {
	const cure = "%w\nThe machine has its credentials: cure that, then use 'steadfs member add ROLE HOST' and 'systemctl enable --now steadfs'"
	if err := host.CheckOwn(m.cmd.Context(), env.Config, j.name); err != nil {
		return fmt.Errorf(cure, err)
	}
	has := slices.DeleteFunc(env.Config.Nodes(), func(n config.Node) bool { return !strings.EqualFold(config.Machine(n.Address), j.name) })
	if len(has)+len(j.run) == 0 {
		j.run = []string{config.RoleDataNode}
	}
	roles := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(j.run))), func(role string) bool {
		return slices.ContainsFunc(has, func(n config.Node) bool { return n.Role == role })
	})
	if len(roles) == 0 { // the cluster may be waiting for this host to have an active
		return m.start(env.Config, j.name, j.zooKeeper)
	}
	return change(m.cmd, env, nil, func(ctx context.Context, c *changing) error {
		var names []string
		for _, role := range roles {
			plan := members.Plan{Role: role, Host: j.name}
			if role == config.RoleDataNode {
				plan.Dirs, plan.Rack = j.dirs, j.rack
			}
			name, err := c.add(ctx, plan, true)
			if err != nil {
				return fmt.Errorf(cure, err)
			}
			names = append(names, name)
		}
		if err := m.start(env.Config, j.name, j.zooKeeper); err != nil || !m.managed {
			return err
		}
		for _, name := range names {
			if err := c.Await(ctx, name, false); err != nil {
				return err
			}
			c.Say(name + " is a member")
		}
		c.noteEvenVoters()
		return nil
	})
}
