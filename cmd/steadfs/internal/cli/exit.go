package cli

import (
	"errors"
	"fmt"
)

// ExitUsage is the exit code for a command line that cannot be understood.
const ExitUsage = 2

// exitError carries an exit code other than the usual 1.
type exitError struct {
	code  int
	cause error
}

// ExitWith makes the process exit with code rather than 1. A nil cause prints
// nothing, for a command that has already given its verdict.
func ExitWith(code int, cause error) error { return &exitError{code, cause} }

func (e *exitError) Unwrap() error { return e.cause }

func (e *exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.cause.Error()
}

// Reported tells whether err only carries an exit code, as its command has already
// said what went wrong.
func Reported(err error) bool {
	exit, ok := errors.AsType[*exitError](err)
	return ok && exit.cause == nil
}
