package supervisor

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/pace"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyAProcessThatKeepsGivingUpIsRestartedMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ms = time.Millisecond
		gaveUp := Exit{GaveUp: true}
		lives := []struct {
			lasts time.Duration
			exit  Exit
			delay time.Duration
		}{
			{0, gaveUp, 500 * ms}, {0, gaveUp, 1000 * ms}, {0, gaveUp, 2000 * ms}, {0, gaveUp, 4000 * ms},
			{0, gaveUp, 8000 * ms}, {0, gaveUp, 15000 * ms}, {59 * time.Second, gaveUp, 15000 * ms},
			{time.Minute, gaveUp, 500 * ms}, {0, gaveUp, 1000 * ms}, {0, Exit{}, 500 * ms},
		}
		var runs int
		var ended time.Time
		Supervisor{Log: slog.New(slog.DiscardHandler)}.Keep(t.Context(), "dn1", func(context.Context) Exit {
			if runs > 0 && time.Since(ended) != lives[runs-1].delay {
				t.Errorf("life %d was followed by a delay of %s, not %s", runs-1, time.Since(ended), lives[runs-1].delay)
			}
			if runs++; runs > len(lives) {
				return Exit{Final: true}
			}
			time.Sleep(lives[runs-1].lasts)
			ended = time.Now()
			return lives[runs-1].exit
		})
		if runs != len(lives)+1 {
			t.Errorf("it ran %d times, not %d", runs, len(lives)+1)
		}
	})
}

func TestARestartDoesNotWaitForItsReasonToBeTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		told := make(chan string, 3)
		s := Supervisor{Log: slog.New(slog.DiscardHandler), Tell: func(ctx context.Context, name, reason string) {
			<-ctx.Done()
			told <- name + ": " + reason
		}}
		reasons := []string{"no disk", "", "it was stopped with the supervisor"}
		s.Keep(ctx, "dn1", func(context.Context) Exit {
			exit := Exit{Reason: reasons[0]}
			if reasons = reasons[1:]; len(reasons) == 0 {
				cancel()
			}
			return exit
		})
		if len(told) != 1 || <-told != "dn1: no disk" {
			t.Error("only the first reason should have been told, and before Keep returned")
		}
	})
}

func shell(t *testing.T, log, script string) *Child {
	t.Helper()
	child, err := Start(Spec{Binary: "sh", Args: []string{"-c", script}, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { child.Stop(time.Minute) })
	return child
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestAChildSaysHowItEnded(t *testing.T) {
	type ending struct {
		Final, GaveUp bool
		Reason        string
	}
	// All share one log, so each must pass over the words of those before it.
	for _, log := range []string{"", filepath.Join(t.TempDir(), "logs", "dn1.log")} {
		for _, c := range []struct {
			script string
			want   ending
		}{
			{"echo 'steadfs datanode: no disk' >&2; exit 1", ending{GaveUp: true, Reason: "no disk"}},
			{"kill -KILL $$", ending{}},
			{"exit 0", ending{}},
			{"exit 75", ending{Final: true, GaveUp: true}},
		} {
			child := shell(t, log, c.script)
			if !child.Wait(soon(t)) {
				t.Fatalf("%q does not end", c.script)
			}
			exit := child.Exit()
			if diff := cmp.Diff(c.want, ending{exit.Final, exit.GaveUp, exit.Reason}); diff != "" {
				t.Errorf("%q with the log %q:\n%s", c.script, log, diff)
			}
		}
	}
}

func TestStopKillsAChildThatDoesNotListen(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	child, ctx := shell(t, log, "trap '' TERM; echo deaf; exec sleep 600"), soon(t)
	for said := []byte(nil); len(said) == 0 && pace.Sleep(ctx, time.Millisecond); {
		said, _ = os.ReadFile(log)
	}
	child.Stop(10 * time.Millisecond)
	if !child.Wait(ctx) || !strings.Contains(child.Failure().Error(), "signal: killed") {
		t.Error("it was not killed")
	}
}

func TestAFullLogIsSetAside(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(log, make([]byte, maxLog), 0o600); err != nil {
		t.Fatal(err)
	}
	shell(t, log, "echo new").Wait(soon(t))
	now, _ := os.ReadFile(log)
	before, _ := os.ReadFile(log + ".1")
	if string(now) != "new\n" || len(before) != maxLog {
		t.Errorf("the log has %d bytes and the one before it %d", len(now), len(before))
	}
}
