package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

const barWidth = 30

// progressBar redraws one line of a terminal, and is silent anywhere else.
type progressBar struct {
	terminal io.Writer
	drawn    bool
}

func newProgressBar(w io.Writer) *progressBar {
	if f, ok := w.(*os.File); ok {
		if _, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS); err == nil {
			return &progressBar{terminal: w}
		}
	}
	return new(progressBar)
}

func (b *progressBar) show(done, total int64) {
	if b.terminal != nil && total > 0 {
		b.drawn = true
		fmt.Fprintf(b.terminal, "\r[%-*s] %3d%% of %s\x1b[K", barWidth, strings.Repeat("#", int(done*barWidth/total)), done*100/total, humanize.IBytes(uint64(total)))
	}
}

func (b *progressBar) clear() {
	if b.drawn {
		b.drawn = false
		fmt.Fprint(b.terminal, "\r\x1b[K")
	}
}
