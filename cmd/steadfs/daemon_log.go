package main

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
)

// newLog follows the environment, not flags, since every process that up or
// node starts inherits that.
func newLog(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if name := cmp.Or(os.Getenv("STEADFS_LOG_LEVEL"), "info"); level.UnmarshalText([]byte(name)) != nil {
		return nil, fmt.Errorf("$STEADFS_LOG_LEVEL is %q: use debug, info, warn or error", name)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format := os.Getenv("STEADFS_LOG_FORMAT"); format {
	case "", "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	default:
		return nil, fmt.Errorf("$STEADFS_LOG_FORMAT is %q: use text or json", format)
	}
}
