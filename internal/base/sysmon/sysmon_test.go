package sysmon

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyTheMonitorGetsSlack(t *testing.T) {
	if err := Relax(); errors.Is(err, os.ErrPermission) && os.Getenv("CI") == "" {
		t.Skip("it needs root")
	} else if err != nil {
		t.Fatal(err)
	}
	tasks, _ := filepath.Glob("/proc/self/task/*")
	var slackened []string
	for _, task := range tasks {
		if text, _ := os.ReadFile("/proc/" + filepath.Base(task) + "/timerslack_ns"); string(text) == "4000000\n" {
			slackened = append(slackened, filepath.Base(task))
		}
	}
	id, _ := thread()
	if diff := cmp.Diff([]string{id}, slackened); diff != "" {
		t.Error(diff)
	}
	// Of a process with one busy goroutine, only the monitor sleeps for a time and not for an event.
	for until := time.Now().Add(30 * time.Second); ; {
		if in, _ := os.ReadFile("/proc/" + id + "/wchan"); strings.Contains(string(in), "nanosleep") {
			return
		} else if time.Now().After(until) {
			t.Fatalf("thread %s is not the monitor: it sleeps in %s", id, in)
		}
	}
}
