package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// TerminalSize is zero unless out is a terminal.
func TerminalSize(out io.Writer) (rows, columns int) {
	if f, ok := out.(*os.File); ok {
		if size, err := unix.IoctlGetWinsize(int(f.Fd()), unix.TIOCGWINSZ); err == nil {
			return int(size.Row), int(size.Col)
		}
	}
	return 0, 0
}

// Redraw replaces what a terminal shows, dropping the lines that would scroll the first away.
// Anything else gets all of the text, and an empty line.
func Redraw(out io.Writer, text string) error {
	rows, columns := TerminalSize(out)
	if rows == 0 || columns == 0 {
		_, err := fmt.Fprintln(out, text)
		return err
	}
	frame, room := "\x1b[H\x1b[J", rows-1
	for line := range strings.Lines(text) {
		if room -= (max(len(line)-1, 1) + columns - 1) / columns; room >= 0 {
			frame += line
		}
	}
	_, err := io.WriteString(out, frame)
	return err
}
