package overview

import (
	"fmt"
	"strings"
)

// Level is a monitoring plugin's exit code.
type Level int

// The levels, as Nagios and its kin number them.
const (
	LevelOK Level = iota
	LevelWarning
	LevelCritical
	LevelUnknown
)

// Line is a plugin's one line of output.
func (l Level) Line(text string) string {
	// A bar would start the performance data.
	text = strings.ReplaceAll(Printable(strings.ReplaceAll(text, "\n", "; ")), "|", "/")
	return fmt.Sprintf("STEADFS %s - %s", [...]string{"OK", "WARNING", "CRITICAL", "UNKNOWN"}[l], text)
}

// Check is the cluster's state as a monitoring plugin gives it.
func (c *Cluster) Check() (Level, string) {
	level := LevelCritical
	switch {
	case c.Verdict == Unknown:
		level = LevelUnknown
	case c.Verdict == Safe && len(c.Warnings) == 0:
		level = LevelOK
	case c.Verdict == Safe, c.Verdict == Degraded && (c.Storage.DegradedBlocks == 0 || c.Survives.DataNodes > 0):
		level = LevelWarning
	}
	text := fmt.Sprintf("%s: %s", c.Verdict, c.Summary)
	if len(c.Warnings) > 0 {
		text += " Warning: " + c.Warnings[0]
	}
	if len(c.Warnings) > 1 {
		text += fmt.Sprintf(" (and %d more)", len(c.Warnings)-1)
	}
	line := level.Line(text) + fmt.Sprintf(" | warnings=%d", len(c.Warnings))
	if s := c.Storage; s != nil {
		line += fmt.Sprintf(" degraded_blocks=%d missing_blocks=%d used=%dB", s.DegradedBlocks, s.MissingBlocks, s.UsedBytes)
	}
	return level, line
}
