package admin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/clitest"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/daemons"
)

var program = cli.Program{Commands: func() []*cobra.Command { return append(Commands(), daemons.Commands()...) }}

func TestHAAdminWithNoElection(t *testing.T) {
	c := clitest.NewHACluster(t, program, "election = 'manual'")
	stops := c.Serve()
	c.Succeeds("haadmin -getServiceState nn1", "standby\n")
	c.Succeeds("haadmin -ns ns1 -transitionToActive nn1", "")
	c.Succeeds("haadmin -getAllServiceState", fmt.Sprintf("%-50s active\n%-50s standby\n", c.Config.NameNodes[0].Address, c.Config.NameNodes[1].Address))
	c.Fails("haadmin -transitionToActive nn2", 255, "Operation failed: node nn1 is already active")
	c.Fails("haadmin -failover nn2 nn1", 255, "Failover failed: can't failover to an active service")
	c.Fails("haadmin -getServiceState nn9", 255, `Illegal argument: there is no NameNode named "nn9"`)
	c.Fails("haadmin -ns other -transitionToStandby nn1", 255, "Illegal argument")
	c.Fails("haadmin -failover nn1", cli.ExitUsage, "--help")
	c.Succeeds("haadmin -failover --forcefence nn1 nn2", "Failover from nn1 to nn2 successful\n")
	c.Succeeds("haadmin -getServiceState nn1", "standby\n")
	c.Succeeds("haadmin -getServiceState nn2", "active\n")

	stops["nn2"]()
	c.Fails("haadmin -checkHealth nn2", 255, "Health check failed: nn2 is not responding")
	if code, stdout, _ := c.Steadfs("haadmin -getAllServiceState"); code != 0 || !strings.Contains(stdout, " Failed to connect: ") {
		t.Fatalf("exit %d, %q", code, stdout)
	}
	c.Succeeds("haadmin -failover nn2 nn1", "Failover from nn2 to nn1 successful\n")
	c.Succeeds("haadmin -transitionToStandby nn1", "")
	c.Succeeds("haadmin -getServiceState nn1", "standby\n")
}

func TestHAAdminWithAnElection(t *testing.T) {
	c := clitest.NewHACluster(t, program, "election = 'file'\nlock-dir = 'election'")
	stops := c.Serve()
	c.Fails("haadmin -failover nn1 nn2", 255, "Failover failed: zkfc-nn2")
	c.Fails("haadmin -transitionToActive nn1", 255, "Refusing to manually manage HA state")
	c.Typed("")
	c.Fails("haadmin -transitionToActive --forcemanual nn1", 255, "aborted")
	c.Succeeds("haadmin -getServiceState nn1", "standby\n")
	c.Typed("Y\n")
	c.Succeeds("haadmin -transitionToActive --forcemanual nn1", "")

	c.StartZKFC("nn1")
	c.Await("haadmin -failover nn2 nn1", "Failover to nn1 successful\n")
	c.StartZKFC("nn2")
	c.Fails("haadmin -failover --forceactive nn1 nn2", 255, "not supported with auto-failover")
	c.Await("haadmin -failover nn1 nn2", "Failover to nn2 successful\n")
	c.Succeeds("haadmin -getServiceState nn2", "active\n")
	c.Await("haadmin -getServiceState nn1", "standby\n")
	stops["nn2"]()
	c.Await("haadmin -getServiceState nn1", "active\n")
}
